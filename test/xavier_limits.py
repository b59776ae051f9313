"""The ONNX features that JetPack 5.1's TensorRT 8.5 and ONNX Runtime 1.16 support."""

import pytest

# The subset of TensorRT 8.5's operator table (onnx-tensorrt, release 8.5-GA) that a detector might use.
SUPPORTED_OPERATORS = """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape
    Conv ConvTranspose DepthToSpace Div Equal Exp Expand Flatten Floor Gather GatherElements Gemm
    GlobalAveragePool GlobalMaxPool Greater GridSample HardSigmoid HardSwish Identity LeakyRelu Less Log
    LogSoftmax MatMul Max MaxPool Min Mul Neg Not Pad Pow Range Reciprocal ReduceL2 ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum Relu Reshape Resize Shape Sigmoid Slice Softmax Softplus SpaceToDepth
    Split Sqrt Squeeze Sub Tanh Tile TopK Transpose Unsqueeze Where
"""


def assert_xavier_compatible(bundle):
    """Assert that every network of `bundle` uses only the IR version, opset and operators of JetPack 5.1."""
    onnx = pytest.importorskip("onnx")
    for spec in bundle.manifest.get_all_networks().values():
        int8_model = onnx.load_from_string(bundle.read_file(spec.int8))
        float16_model = onnx.load_from_string(bundle.read_file(spec.float16))
        for model in (int8_model, float16_model):
            assert model.ir_version <= 8
            assert all(opset.version <= 17 for opset in model.opset_import if not opset.domain)
        graph = float16_model.graph
        assert {node.op_type for node in graph.node} <= set(SUPPORTED_OPERATORS.split())
        assert [node.op_type for node in graph.node if "pixels" in node.input] == ["Cast"]
        assert all(output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for output in graph.output)
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant":
                constants[node.output[0]] = node.attribute[0].t
        for node in graph.node:
            if node.op_type == "TopK":
                assert onnx.numpy_helper.to_array(constants[node.input[1]]) <= 3840
