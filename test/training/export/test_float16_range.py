"""Tests the check of activations against the float16 range."""

import numpy as np
import onnx
import pytest

from grid_perception.core.errors import UserError
from grid_perception.training.export.float16_range import check_float16_range

# The output layer stays in float32, so its gain of a million is never an overflow.
MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
amplifier (float[1, 1, 1, 1] planes) => (float[1, 1, 1, 1] scores)
<float[1, 1, 1, 1] feature_gain = {-1000.0}, float[1, 1, 1, 1] output_gain = {1000000.0}>
{
    features = Conv(planes, feature_gain)
    scores = Conv(features, output_gain)
}
""")


def check_pixel_value(value):
    check_float16_range(MODEL, [np.full((1, 1, 1, 1), pixel, np.float32) for pixel in (value, 1)], "detector")


@pytest.mark.parametrize(("pixel_value", "warning_count"), [(30, 0), (40, 1)])
def test_activation_above_half_of_range_logs_warning(caplog, pixel_value, warning_count):
    check_pixel_value(pixel_value)
    assert len(caplog.messages) == warning_count


def test_activation_outside_range_is_rejected():
    with pytest.raises(UserError, match="tensor features reaches 66000"):
        check_pixel_value(66)
