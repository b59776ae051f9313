"""Tests channel equalisation and bias correction."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from grid_perception.training.export.equalization import correct_biases, equalise_channels

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the TorchScript exporter
BATCHES = list(np.random.default_rng(0).uniform(0, 255, (4, 2, 3, 16, 16)).astype(np.float32))


class ImbalancedNetwork(nn.Module):
    """Combines a residual block that has an outlier channel with grouped, shared and sigmoid layers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Conv2d(3, 8, 3, padding=1)
        self.grouped = nn.Conv2d(8, 8, 3, padding=1, groups=4)
        self.gate = nn.Conv2d(8, 8, 1)
        self.shared = nn.Conv2d(8, 8, 1)
        self.first.weight.data[0] = 100 * self.first.weight.data[0].abs()

    def forward(self, batch):
        features = self.first(batch).relu()
        gate = self.gate(features + self.grouped(features))
        return self.shared(self.shared(gate * (gate / 1e4).sigmoid()))


@pytest.fixture(scope="module")
def float_model():
    buffer = io.BytesIO()
    example = torch.tensor(BATCHES[0])
    torch.onnx.export(ImbalancedNetwork(), (example,), buffer, input_names=["planes"], dynamo=False)
    return onnx.load_from_string(buffer.getvalue())


def run_model(model, tensor_name=None):
    """Return the tensor `tensor_name`, or the model's output, concatenated over all BATCHES."""
    probe = onnx.load_from_string(model.SerializeToString())
    if tensor_name:
        probe.graph.output.append(onnx.ValueInfoProto(name=tensor_name))
    session = onnxruntime.InferenceSession(probe.SerializeToString())
    return np.concatenate([session.run(None, {"planes": batch})[-1] for batch in BATCHES])


def test_equalisation_reduces_outlier_channel_and_preserves_output(float_model):
    def measure_peak_ratio(model):
        peaks = run_model(model, "/Relu_output_0").max(axis=(0, 2, 3))
        return peaks[0] / np.median(peaks)

    equalised_model = equalise_channels(float_model, BATCHES)
    assert measure_peak_ratio(equalised_model) < measure_peak_ratio(float_model) / 4
    np.testing.assert_allclose(run_model(equalised_model), run_model(float_model), rtol=1e-4, atol=0.02)


def test_bias_correction_preserves_channel_means_after_weight_rounding(float_model):
    def compute_channel_means(model):
        return run_model(model, "/first/Conv_output_0")[..., 1:-1, 1:-1].mean(axis=(0, 2, 3))

    def measure_rounding_shift(source):
        model = onnx.load_from_string(source.SerializeToString())
        kernel = next(tensor for tensor in model.graph.initializer if tensor.name == "first.weight")
        values = numpy_helper.to_array(kernel)
        scales = np.abs(values).max(axis=(1, 2, 3), keepdims=True) / 64
        kernel.CopyFrom(numpy_helper.from_array((values / scales).round() * scales, kernel.name))
        return np.abs(compute_channel_means(model) - compute_channel_means(float_model)).sum()

    corrected_model = correct_biases(float_model, BATCHES)
    assert measure_rounding_shift(corrected_model) < measure_rounding_shift(float_model) / 10
