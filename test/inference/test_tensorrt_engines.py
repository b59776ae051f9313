"""Tests of real engine builds, with tensorrt-rtx, which needs no GPU."""

from unittest.mock import Mock

import pytest

from grid_perception.core.errors import UserError
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inference.tensorrt.engines import EngineBuildSpec, build_plan
from grid_perception.inspectors import TASKS
from xavier_limits import assert_xavier_compatible


def make_build_spec(bundle, **changes):
    model = bundle.get_network_spec("detector").float16
    defaults = {
        "bundle_directory": bundle.directory,
        "model": model,
        "machine": "8.5 on Xavier",
        "shape": (1, 64, 64, 3),
    }
    return EngineBuildSpec(**{**defaults, **changes})


@pytest.mark.parametrize("task", TASKS)
def test_every_shipped_network_builds(task):
    tensorrt = pytest.importorskip("tensorrt_rtx")
    bundle = Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / task)
    for spec in bundle.manifest.networks.values():
        plan = build_plan(tensorrt, bundle.read_file(spec.float16), (spec.max_batch, *spec.input_hwc))
        assert len(plan) > 10_000


@pytest.mark.parametrize("task", TASKS)
def test_every_shipped_network_is_xavier_compatible(task):
    assert_xavier_compatible(Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / task))


def test_fp16_build_pins_every_float32_layer():
    """tensorrt-rtx has no FP16 flag, so a mock records the calls that TensorRT 8.5 and 10 would get."""
    tensorrt = Mock(float32="float32", float16="float16")
    tensorrt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH = 0
    expected_by_types = {
        ("float32", "float32"): ("float32", True),
        ("float16", "float32"): ("float32", True),
        ("int32", "float32"): (None, True),
        ("float16", "float16"): (None, False),
        ("float32", "int32"): (None, False),
    }
    layers = [Mock(num_inputs=1, num_outputs=1, precision=None) for _ in expected_by_types]
    for layer, types in zip(layers, expected_by_types):
        layer.get_input().dtype, layer.get_output().dtype = types
    builder = tensorrt.Builder()
    builder.create_network().configure_mock(num_layers=len(layers), get_layer=layers.__getitem__)
    builder.build_serialized_network.return_value = b"plan"
    build_plan(tensorrt, b"model", (1, 64, 64, 3))
    assert [(layer.precision, layer.set_output_type.called) for layer in layers] == [
        *expected_by_types.values()
    ]


def test_unparsable_model_raises_user_error():
    with pytest.raises(UserError, match="cannot read the model"):
        build_plan(pytest.importorskip("tensorrt_rtx"), b"not a model", (1, 64, 64, 3))


def test_cache_key_covers_weights_machine_and_shape(bundle):
    new_weights = bundle.get_network_spec("detector").float16.model_copy(update={"sha256": "0" * 64})
    changes = [{}, {"model": new_weights}, {"machine": "10.3 on Orin"}, {"shape": (1, 64, 96, 3)}]
    assert len({make_build_spec(bundle, **change).cache_path for change in changes}) == len(changes)


def test_killed_build_leaves_no_engine_and_next_build_succeeds(bundle):
    pytest.importorskip("tensorrt_rtx")
    build_spec = make_build_spec(bundle)
    process = build_spec.start_build()
    process.kill()
    process.wait()
    assert build_spec.load_plan() is None
    build_spec.cache_path.parent.mkdir(parents=True, exist_ok=True)
    build_spec.cache_path.with_name("unfinished").write_bytes(b"partially written plan")
    assert build_spec.start_build().wait() == 0
    assert build_spec.load_plan()
    assert {path.name for path in build_spec.cache_path.parent.iterdir()} == {
        build_spec.cache_path.name,
        "lock",
    }
