"""Reconstructs a trainable detector from the float16 ONNX model of a bundle.

The layers are read from the ONNX graph, not from a Python class, so bundles of earlier releases also work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from grid_perception.core.errors import UserError
from grid_perception.training.export.onnx_graphs import find_feature_nodes
from grid_perception.training.networks.anchor_free import AnchorFreeDetector
from grid_perception.training.networks.layers import optimise_depthwise_training

_BOX_CHANNEL_COUNT = 4  # the class channels of an output layer follow these
_MAX_FROZEN_STRIDE = 4  # as in Backbone
_PROBE_SIDE = 64


class RestoredDetector(AnchorFreeDetector):
    """Rebuilds a detector from a serialised ONNX model. Batch norm stays folded into the convolutions."""

    def __init__(self, float16_model: bytes) -> None:
        nn.Module.__init__(self)
        model = onnx.load_from_string(float16_model)
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant":
                weights[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        feature_nodes = [node for node in find_feature_nodes(model) if node.op_type != "Cast"]
        head_nodes = [
            node for node in model.graph.node if node.op_type == "Conv" and node not in feature_nodes
        ]
        cast_inputs = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Cast"}
        output_names = [cast_inputs[node.input[0]] for node in head_nodes]
        self.backbone = _GraphModule(feature_nodes, weights, output_names)
        self.towers = nn.ModuleList(nn.Identity() for _ in head_nodes)
        self.predictors = nn.ModuleList(_build_convolution(node, weights) for node in head_nodes)

    def _fuse_features(self, feature_maps: list[Tensor]) -> list[Tensor]:
        return feature_maps  # The restored graph includes the neck.

    @torch.no_grad()
    def remap_classes(self, class_weights: Tensor, logit_offsets: Tensor) -> None:
        """Replace the output layers, so that new logits = `class_weights` @ old logits + `logit_offsets`.

        Args:
            class_weights: A matrix of shape (new classes, old classes).
            logit_offsets: A vector of shape (new classes,).
        """
        channel_weights = torch.block_diag(torch.eye(_BOX_CHANNEL_COUNT), class_weights)  # type: ignore[no-untyped-call]
        channel_offsets = functional.pad(logit_offsets, (_BOX_CHANNEL_COUNT, 0))
        for layer in self.predictors:
            layer.weight = nn.Parameter(torch.einsum("no,oihw->nihw", channel_weights, layer.weight))
            layer.bias = nn.Parameter(channel_weights @ layer.bias + channel_offsets)
            layer.out_channels = len(channel_weights)  # type: ignore[assignment]


class _GraphStep(NamedTuple):
    """Describes how to evaluate one ONNX node."""

    operation: int | Callable[..., Tensor]  # an int is an index into `_GraphModule.convolutions`
    input_names: list[str]
    output_name: str


class _GraphModule(nn.Module):
    """Evaluates ONNX `nodes` in order with torch operations, and returns the tensors `output_names`."""

    def __init__(
        self, nodes: Sequence[onnx.NodeProto], weights: dict[str, Any], output_names: list[str]
    ) -> None:
        super().__init__()
        transpose, *nodes = nodes  # `to_input_tensor` replaces this NHWC-to-NCHW transpose.
        self._input_name = transpose.output[0]
        self._output_names = output_names
        self.convolutions = nn.ModuleList()
        self._steps: list[_GraphStep] = []
        for node in nodes:
            operation: int | Callable[..., Tensor]
            if node.op_type == "Conv":
                operation = len(self.convolutions)
                self.convolutions.append(_build_convolution(node, weights))
            else:
                operation = _get_torch_operation(node, weights)
            input_names = [name for name in node.input if name and name not in weights]
            self._steps.append(_GraphStep(operation, input_names, node.output[0]))

        with torch.no_grad():
            tensors = self._evaluate_graph(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
        strides_by_name = {name: _PROBE_SIDE // tensor.shape[2] for name, tensor in tensors.items()}
        self.strides = [strides_by_name[name] for name in output_names]
        for step in self._steps:
            if isinstance(step.operation, int) and strides_by_name[step.output_name] <= _MAX_FROZEN_STRIDE:
                self.convolutions[step.operation].requires_grad_(False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps that the output layers read."""
        tensors = self._evaluate_graph(pixels)
        return [tensors[name] for name in self._output_names]

    def _evaluate_graph(self, pixels: Tensor) -> dict[str, Tensor]:
        tensors = {self._input_name: pixels}
        for operation, input_names, output_name in self._steps:
            function = self.convolutions[operation] if isinstance(operation, int) else operation
            tensors[output_name] = function(*(tensors[name] for name in input_names))
        return tensors


def _build_convolution(node: onnx.NodeProto, weights: dict[str, Any]) -> nn.Conv2d:
    state_dict = {
        key: torch.tensor(weights[name]).float() for key, name in zip(("weight", "bias"), node.input[1:])
    }
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    out_channels, channels_per_group, kernel_size, _ = state_dict["weight"].shape
    layer = nn.Conv2d(
        channels_per_group * attributes["group"],
        out_channels,
        kernel_size,
        stride=attributes["strides"][0],
        padding=attributes["pads"][0],
        dilation=attributes["dilations"][0],
        groups=attributes["group"],
        bias="bias" in state_dict,
    )
    layer.load_state_dict(state_dict)
    if layer.groups > 1:
        optimise_depthwise_training(layer)
    return layer


def _get_torch_operation(node: onnx.NodeProto, weights: dict[str, Any]) -> Callable[..., Tensor]:
    if node.op_type == "Resize":
        return partial(functional.interpolate, scale_factor=float(weights[node.input[2]][-1]))
    if node.op_type == "Relu":
        return torch.relu
    if node.op_type == "Add":
        return torch.add
    raise UserError(f"the bundle's detector has an operator that fine-tuning cannot restore: {node.op_type}")
