"""A valid model bundle with a known output: one `no_helmet` box at fixed fractions of the image size."""

import numpy as np
import pytest

from grid_perception.inference.bundle import Bundle, write_bundle_file
from grid_perception.inference.manifest import Manifest, NetworkSpec
from grid_perception.inference.self_test import SelfTest

FRACTIONS_XYXY = np.array([0.25, 0.125, 0.5, 0.75])
# The loop only adds latency. It is skipped for a black image, so the self-test is fast.
_GRAPH_TEMPLATE = """
<ir_version: 8, opset_import: ["" : 17]>
fixed_box (uint8[1, H, W, 3] pixels) => (float[1, 2, 1] scores, float[1, 4, 1] xyxy)
<int64[1, 4, 1] axes = {2, 1, 2, 1}, float[1, 4, 1] fractions = {0.25, 0.125, 0.5, 0.75},
 float[1, 2, 1] fixed_scores = {0.0, 0.9}, int64 iteration_count = {DELAY_ITERATIONS},
 int64[2] matrix_shape = {256, 256}>
{
    shape = Shape(pixels)
    integer_sizes = Gather(shape, axes)
    sizes = Cast<to = 1>(integer_sizes)
    xyxy = Mul(sizes, fractions)
    values = Cast<to = 1>(pixels)
    max_value = ReduceMax<keepdims = 0>(values)
    is_not_black = Cast<to = 9>(max_value)
    zeros = ConstantOfShape(matrix_shape)
    loop_output = Loop(iteration_count, is_not_black, zeros)
        <body = square_matrix (int64 iteration, bool condition_in, float[256, 256] matrix_in)
        => (bool condition_out, float[256, 256] matrix_out)
        { condition_out = Identity(condition_in) matrix_out = MatMul(matrix_in, matrix_in) }>
    zero = ReduceMax<keepdims = 0>(loop_output)
    scores = Add(fixed_scores, zero)
}
"""


def write_fixed_box_bundle(directory, task="safety", delay_iterations=0):
    """Write the bundle to `directory`, and return `directory`.

    Every 1000 `delay_iterations` add about a third of a second to an inference.
    """
    parser = pytest.importorskip("onnx.parser", reason="needs the training extra")
    model = parser.parse_model(_GRAPH_TEMPLATE.replace("DELAY_ITERATIONS", str(delay_iterations)))
    model_file = write_bundle_file(directory, "fixed.onnx", model.SerializeToString())
    expected_outputs = [np.float32([[[0], [0.9]]]), np.float32(FRACTIONS_XYXY * 32).reshape(1, 4, 1)]
    self_test = SelfTest(np.zeros((1, 32, 32, 3), np.uint8), expected_outputs)
    self_test_file = write_bundle_file(directory, "self_test.npz", self_test.to_bytes())
    spec = NetworkSpec(int8=model_file, float16=model_file, self_test=self_test_file, input_hwc=(32, 32, 3))
    class_names = ["helmet", "no_helmet"]
    manifest = Manifest(
        task=task,
        classes=class_names,
        thresholds=dict.fromkeys(class_names, 0.5),
        long_side=320,
        networks={"detector": spec},
        recipe="fixed box",
        training_data=[],
        detector_only=task in ("safety", "component"),  # A mirrored inference pass would give another box.
    )
    Bundle(directory, manifest).save_manifest()
    return directory
