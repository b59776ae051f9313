"""Analyses and transforms exported ONNX graphs."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.shape_inference import infer_shapes


def find_feature_nodes(model: ModelProto) -> list[NodeProto]:
    """Return the nodes between the input and a later convolution, which tolerate low precision.

    This excludes the output layers, the box decoding after them, and shape arithmetic.
    """
    upstream_names: set[str] = set()  # tensors on which a convolution depends
    for node in reversed(model.graph.node):
        if node.op_type == "Conv" or upstream_names.intersection(node.output):
            upstream_names.update(node.input)
    feature_names = {model.graph.input[0].name}
    feature_nodes = []
    for node in model.graph.node:
        if (
            node.op_type != "Shape"
            and feature_names.intersection(node.input)
            and upstream_names.intersection(node.output)
        ):
            feature_names.update(node.output)
            feature_nodes.append(node)
    return feature_nodes


def to_float16(source: ModelProto) -> ModelProto:
    """Return a copy with the feature nodes in float16, since recent TensorRT uses the file's precision."""
    model = copy.deepcopy(source)
    graph = model.graph
    feature_node_names = {node.name for node in find_feature_nodes(model)}
    float16_names = {graph.input[0].name}
    graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    weights = {weight.name: weight for weight in graph.initializer}
    element_types = {
        value.name: value.type.tensor_type.elem_type for value in infer_shapes(source).graph.value_info
    }
    nodes_by_output: dict[str, NodeProto] = {}

    def insert_cast(input_name: str, element_type: int) -> str:
        output_name = f"{input_name}/as_{element_type}"
        cast_node = helper.make_node("Cast", [input_name], [output_name], to=element_type)
        nodes_by_output.setdefault(output_name, cast_node)
        return output_name

    for node in graph.node:
        # The scales of Resize are float32 for any data type.
        data_inputs = node.input[:1] if node.op_type == "Resize" else node.input
        for index, name in enumerate(data_inputs):
            if node.name not in feature_node_names:
                if name in float16_names:
                    node.input[index] = insert_cast(name, TensorProto.FLOAT)
            elif name in weights and weights[name].data_type == TensorProto.FLOAT:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                weights[name].CopyFrom(numpy_helper.from_array(values, name))
                float16_names.add(name)
            elif name not in float16_names and element_types.get(name) == TensorProto.FLOAT:
                node.input[index] = insert_cast(name, TensorProto.FLOAT16)
        if node.name in feature_node_names:
            float16_names.update(node.output)
        nodes_by_output[node.output[0]] = copy.deepcopy(node)
    del graph.node[:]
    graph.node.extend(nodes_by_output.values())
    return model


def add_uint8_input(model: ModelProto) -> ModelProto:
    """Replace the float NCHW input of `model` in place with uint8 NHWC, which needs no host conversion."""
    graph = model.graph
    float_input = graph.input.pop()
    input_type = float_input.type.tensor_type
    batch, channels, height, width = (axis.dim_param or axis.dim_value for axis in input_type.shape.dim)
    quantise_nodes = [
        node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] == float_input.name
    ]
    if quantise_nodes:
        # The pixels are already quantised. ONNX Runtime computes channels-last and removes the transpose.
        quantise_node = quantise_nodes[0]
        input_nodes = [helper.make_node("Transpose", ["pixels"], quantise_node.output, perm=[0, 3, 1, 2])]
        graph.node.remove(quantise_node)
        if channels == 3 and _pad_input_channels(graph, quantise_node.output[0]):
            channels = 4
    else:
        # TensorRT 8.5 accepts uint8 only as the input of a Cast.
        input_nodes = [
            helper.make_node("Cast", ["pixels"], ["float_pixels"], to=input_type.elem_type),
            helper.make_node("Transpose", ["float_pixels"], [float_input.name], perm=[0, 3, 1, 2]),
        ]
    shape = [batch, height, width, channels]
    graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.UINT8, shape))
    for node in reversed(input_nodes):
        graph.node.insert(0, node)
    del graph.value_info[:]
    onnx.checker.check_model(model)
    return model


def _pad_input_channels(graph: GraphProto, quantised_input_name: str) -> bool:
    """Add a fourth input channel of zero weights to the first convolution.

    ONNX Runtime's fast int8 kernels need a multiple of 4 channels. With 3, this layer takes a third of
    the inference time.

    Returns:
        False, leaving `graph` unchanged, unless one convolution is the only consumer of the input.
    """
    producers = {node.output[0]: node for node in graph.node}
    dequantised_names = {name for name, node in producers.items() if quantised_input_name in node.input}
    consumers = [node for node in graph.node if dequantised_names.intersection(node.input)]
    if [node.op_type for node in consumers] != ["Conv"]:
        return False
    kernel_name = producers[consumers[0].input[1]].input[0]
    kernel = next(tensor for tensor in graph.initializer if tensor.name == kernel_name)
    padded_values = np.pad(numpy_helper.to_array(kernel), [(0, 0), (0, 1), (0, 0), (0, 0)])
    kernel.CopyFrom(numpy_helper.from_array(padded_values, kernel.name))
    return True
