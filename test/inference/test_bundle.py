import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from grid_perception.core.errors import UserError
from grid_perception.inference import backends
from grid_perception.inference.bundle import SHIPPED_MODELS_DIRECTORY, Bundle
from grid_perception.inference.onnx_runtime import OnnxRuntimeNetwork
from grid_perception.inference.self_test import SelfTest
from grid_perception.inspectors import TASKS, load_inspector


@pytest.mark.parametrize("task", TASKS)
def test_shipped_networks_pass_self_tests_in_both_precisions(task):
    bundle = Bundle.from_directory(SHIPPED_MODELS_DIRECTORY / task)
    assert sum(path.stat().st_size for path in bundle.directory.iterdir()) <= 12e6
    for spec in bundle.manifest.networks.values():
        self_test = SelfTest.from_bytes(bundle.read_file(spec.self_test))
        for file in (spec.int8, spec.float16):
            assert self_test.is_passed_by(OnnxRuntimeNetwork(bundle.read_file(file), "")), file.name
    detector_test = SelfTest.from_bytes(bundle.read_file(bundle.get_network_spec("detector").self_test))
    assert detector_test.outputs[0].max() > 0.4, (
        "a detector with zero scores would pass on an image without objects"
    )


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"format_version": 4}, "newer grid_perception"),
        ({"thresholds": {}}, "thresholds must name"),
        ({"long_side": 10**6}, "long_side"),
        ({"task": "strand"}, "is for strand, not safety"),
    ],
)
def test_invalid_manifest_error_states_cause(bundle, overrides, expected_message):
    (bundle.directory / "manifest.json").write_text(json.dumps({**bundle.manifest.model_dump(), **overrides}))
    with pytest.raises(UserError, match=expected_message):
        load_inspector("safety", bundle.directory)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("manifest.json", None, "no model bundle"),
        ("manifest.json", b"[1", "not a bundle's manifest"),
        ("detector.int8.onnx", None, "cannot read .*detector.int8.onnx"),
        ("detector.int8.onnx", b"\x08\x08", "detector.int8.onnx is damaged"),
    ],
)
def test_missing_or_corrupt_file_error_states_cause(bundle, name, content, expected_message):
    path = bundle.directory / name
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    with pytest.raises(UserError, match=expected_message):
        load_inspector("safety", bundle.directory)


def test_manifest_rejects_file_outside_bundle_directory(bundle):
    path = bundle.directory / "manifest.json"
    path.write_text(path.read_text().replace("detector.int8", "../safety/detector.int8"))
    with pytest.raises(UserError, match=r"int8\.name"):
        Bundle.from_directory(bundle.directory)


@pytest.mark.parametrize("invalid_score", [0.0, np.nan])
@pytest.mark.parametrize("faulty_precisions", [{"int8"}, {"int8", "float"}])
def test_precision_that_fails_self_test_is_not_used(bundle, monkeypatch, invalid_score, faulty_precisions):
    class FaultyNetwork(OnnxRuntimeNetwork):
        def run_batch(self, batch):
            scores, xyxy = super().run_batch(batch)
            precision = self.backend.split()[1]
            if precision in faulty_precisions:
                scores = np.full_like(scores, invalid_score)
            return [scores, xyxy]

    monkeypatch.setattr(backends, "OnnxRuntimeNetwork", FaultyNetwork)
    if "float" in faulty_precisions:
        with pytest.raises(UserError, match="fails its self-test"):
            backends.open_network(bundle, "detector", "onnxruntime")
    else:
        assert backends.open_network(bundle, "detector", "onnxruntime").backend == "onnxruntime float"


def test_unavailable_backend_raises_only_when_requested(bundle):
    if not backends.get_tensorrt_unavailable_reason():
        pytest.skip("this machine has TensorRT and a GPU")
    assert backends.open_network(bundle, "detector").backend == "onnxruntime int8"
    with pytest.raises(UserError, match=r"backend tensorrt cannot run here: .*(not installed|no usable)"):
        backends.open_network(bundle, "detector", "tensorrt")
    with pytest.raises(UserError, match="unknown backend 'cuda'"):
        backends.open_network(bundle, "detector", "cuda")


def test_inference_does_not_import_torch_onnx_or_rclpy():
    program = (
        "import sys; from grid_perception.inspectors import *; [load_inspector(task) for task in TASKS];"
        "assert not {'torch', 'onnx', 'rclpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=SHIPPED_MODELS_DIRECTORY.parents[1])


def test_manifest_uses_format_1_unless_format_2_field_is_set(bundle):
    stored = json.loads((bundle.directory / "manifest.json").read_text())
    assert stored["format_version"] == 1 and bundle.manifest.model_dump(mode="json") == stored
    Bundle(bundle.directory, bundle.manifest.model_copy(update={"suppression": "diou"})).save_manifest()
    reloaded = Bundle.from_directory(bundle.directory)
    assert (reloaded.manifest.format_version, reloaded.manifest.suppression) == (2, "diou")
    assert reloaded.model_hash != bundle.model_hash


@pytest.mark.parametrize("is_ranked", [False, True])
def test_only_ranked_self_test_accepts_reordered_outputs(is_ranked):
    outputs = np.arange(20, dtype=np.float32).reshape(1, 2, 10)
    stored = SelfTest.from_bytes(SelfTest(np.zeros((1, 2, 2, 3), np.uint8), [outputs], is_ranked).to_bytes())
    assert stored.is_passed_by(SimpleNamespace(run_batch=lambda _: [outputs[..., ::-1]])) == is_ranked
    assert not stored.is_passed_by(SimpleNamespace(run_batch=lambda _: [0 * outputs]))
