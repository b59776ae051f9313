import gc
from types import SimpleNamespace

import numpy as np
import pytest

from gpu_double import FakeCudaRuntime, FakeEngine, Status, create_fake_gpu
from grid_perception.core.errors import UserError
from grid_perception.inference.backends import open_network
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.tensorrt.engines import EngineBuildSpec
from grid_perception.inference.tensorrt.network import TensorRtNetwork
from grid_perception.inference.tensorrt.runner import EngineRunner


def make_random_batch(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture
def plan(bundle):
    return bundle.read_file(bundle.get_network_spec("detector").float16)


@pytest.fixture
def builds(monkeypatch):
    """Return the list of started fake build processes. Each runs until the test sets its `status`."""
    started_builds = []

    def start_build(spec):
        spec.cache_path.parent.mkdir(parents=True, exist_ok=True)
        build = SimpleNamespace(spec=spec, status=None, poll=lambda: build.status, wait=lambda: None)
        started_builds.append(build)
        return build

    monkeypatch.setattr(EngineBuildSpec, "start_build", start_build)
    return started_builds


def open_fake_gpu_network(bundle):
    return TensorRtNetwork(
        create_fake_gpu(), bundle, "detector", open_network(bundle, "detector", "onnxruntime")
    )


def test_run_batch_allocates_no_device_memory_and_splits_large_batch(plan):
    gpu, batch = create_fake_gpu(), make_random_batch(3, 64, 96, 3)
    runner = EngineRunner(gpu, plan, (2, 64, 96, 3))
    gpu.cudart.calls.clear()
    outputs = runner.run_batch(batch)
    assert gpu.cudart.calls == ["upload", "execute", "download", "download", "synchronise"] * 2
    runner.run_batch(255 - batch)
    for actual, expected in zip(outputs, OnnxRuntimeNetwork(plan, "").run_batch(batch)):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    del runner
    gc.collect()
    assert not gpu.cudart.device_memory and not gpu.cudart.host_memory


@pytest.mark.parametrize("graph_support", ["supported", "capture fails", "missing"])
def test_batch_size_one_uses_cuda_graph_when_supported(plan, monkeypatch, graph_support):
    gpu = create_fake_gpu()
    gpu.cudart.is_capture_supported = graph_support == "supported"
    if graph_support == "missing":
        monkeypatch.delattr(FakeCudaRuntime, "cudaGraphInstantiateWithFlags")
    runner = EngineRunner(gpu, plan, (1, 64, 96, 3))
    for batch in (make_random_batch(1, 64, 96, 3), 255 - make_random_batch(1, 64, 96, 3)):
        gpu.cudart.calls.clear()
        for actual, expected in zip(runner.run_batch(batch), OnnxRuntimeNetwork(plan, "").run_batch(batch)):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
        expected_calls = (
            ["launch"] if graph_support == "supported" else ["upload", "execute", "download", "download"]
        )
        assert gpu.cudart.calls == [*expected_calls, "synchronise"]
    del runner
    gc.collect()
    assert not gpu.cudart.graphs


def test_cuda_error_raises_runtime_error(plan):
    gpu = create_fake_gpu()
    runner = EngineRunner(gpu, plan, (1, 64, 64, 3))
    gpu.cudart.status = Status.cudaErrorLaunchFailure
    with pytest.raises(RuntimeError, match="cudaErrorLaunchFailure"):
        runner.run_batch(make_random_batch(1, 64, 64, 3))


def test_cpu_fallback_runs_until_engine_is_built_and_cached(bundle, plan, builds):
    network, batch = (
        open_fake_gpu_network(bundle),
        make_random_batch(1, *bundle.get_network_spec("detector").input_hwc),
    )
    network.run_batch(batch)
    assert network.backend == "onnxruntime int8 (tensorrt is building an engine)"
    builds[0].spec.save_plan(plan)
    builds[0].status = 0
    network.run_batch(batch)
    assert network.backend == open_fake_gpu_network(bundle).backend == "tensorrt fp16"
    assert len(builds) == 1

    builds[0].spec.cache_path.write_bytes(builds[0].spec.cache_path.read_bytes()[:-100])
    assert "building" in open_fake_gpu_network(bundle).backend
    assert len(builds) == 2


@pytest.mark.parametrize("cause", ["the build failed", "it fails the self-test"])
def test_failed_engine_is_reported_and_not_rebuilt(bundle, plan, builds, monkeypatch, cause):
    network = open_fake_gpu_network(bundle)
    monkeypatch.setattr(FakeEngine, "_compute_outputs", lambda _: None)
    if "self-test" in cause:
        builds[0].spec.save_plan(plan)
    builds[0].status = 0
    with pytest.raises(UserError, match=cause):
        network.wait_for_engines()
    assert np.isfinite(
        network.run_batch(make_random_batch(1, *bundle.get_network_spec("detector").input_hwc))[0]
    ).all()
    assert network.backend.startswith("onnxruntime int8 (no engine")
    assert len(builds) == 1 and not builds[0].spec.cache_path.exists()


def test_engine_builds_are_limited_to_eight_shapes(bundle, builds):
    network = open_fake_gpu_network(bundle)
    for step in range(1, 20):
        network.run_batch(make_random_batch(1, 32, 32 * step, 3))
    assert len(builds) == 8
