"""What TensorRT 8.5 to 11 ask of an ONNX graph. Its parser lets several of these faults through."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from edgekit.exporting.quantize.graph import attributes

_HIGHEST_OPSET = 17
_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_LAYERS = ("Conv", "Gemm", "MatMul")
# The operators of vision models that TensorRT 8.5's parser has.
_OPERATORS = """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Celu Clip Concat Constant ConstantOfShape Conv
    ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor
    Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid
    HardSwish Identity InstanceNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LRN MatMul Max
    MaxPool Mean Min Mod Mul Neg Not Or Pad Pow PRelu QuantizeLinear Range Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Round ScatterND Selu Shape
    Sigmoid Sign Sin Size Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose
    Unsqueeze Where
"""


def lint(model: onnx.ModelProto) -> list[str]:
    """One sentence for each fault; none for a graph that TensorRT takes, computes rightly and fuses."""
    problems = [
        f"opset {opset.version} is above {_HIGHEST_OPSET}" if not opset.domain else f"it uses the domain {opset.domain}"
        for opset in model.opset_import
        if opset.domain or opset.version > _HIGHEST_OPSET
    ]
    rules = _Rules(model.graph)
    return problems + [f"{node.op_type} '{node.name}' {fault}" for node in model.graph.node for fault in rules.of(node)]


class _Rules:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._bytes = {value.name for value in graph.input if value.type.tensor_type.elem_type == TensorProto.UINT8}
        self._producer = {name: node for node in graph.node for name in node.output}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)

    def of(self, node: NodeProto) -> Iterator[str]:
        if node.op_type not in _OPERATORS.split():
            yield "is not an operator of TensorRT 8.5"
        if node.op_type != "Cast" and self._bytes.intersection(node.input):
            yield "reads uint8, which only a Cast may"
        if node.op_type == "Resize" and attributes(node).get("antialias"):
            yield "antialiases"
        if node.op_type in (_Q, _DQ):
            yield from self._grid(node)
        if node.op_type == _Q:
            yield from self._placement(node)
        if node.op_type == _DQ:
            yield from self._pairing(node)
        if node.op_type in _LAYERS:
            yield from self._layer(node)
        if node.op_type == "Add":
            yield from self._residual(node)

    def _made_by(self, name: str) -> str | None:
        return self._producer[name].op_type if name in self._producer else None

    def _grid(self, node: NodeProto) -> Iterator[str]:
        scale, zero_point = (self._constants.get(name) for name in [*node.input, ""][1:3])
        if scale is None or not (np.isfinite(scale) & (scale > 0)).all():
            yield "needs constant, positive scales"
        if zero_point is None or zero_point.dtype != np.int8 or zero_point.any():
            yield "needs an explicit int8 zero point of 0"

    def _pairing(self, dequantize: NodeProto) -> Iterator[str]:
        quantize = self._producer.get(dequantize.input[0])
        if quantize is None or quantize.op_type != _Q:
            yield "has no QuantizeLinear before it, as TensorRT 8 needs for weights too"
        elif not np.array_equal(
            self._constants.get(quantize.input[1], []), self._constants.get(dequantize.input[1], [])
        ):
            yield "has another scale than its QuantizeLinear"

    def _placement(self, quantize: NodeProto) -> Iterator[str]:
        source = quantize.input[0]
        if source in self._constants:
            return
        if np.size(self._constants.get(quantize.input[1], 1)) != 1:
            yield "rounds an activation per channel"
        readers = [node for pair in self._readers[quantize.output[0]] for node in self._readers[pair.output[0]]]
        if self._made_by(source) in _LAYERS and not any(node.op_type in (*_LAYERS, "Add") for node in readers):
            yield "rounds a layer's output, which stops fusion"

    def _layer(self, layer: NodeProto) -> Iterator[str]:
        if len(layer.input) > 2 and self._made_by(layer.input[2]) == _DQ:
            yield "has a quantized bias"
        if not self._is_integer(layer):
            return
        if self._made_by(layer.input[0]) != _DQ:
            yield "has quantized weights and a float input"
        weights = self._producer[layer.input[1]]
        axis = 0 if layer.op_type == "Conv" or attributes(layer).get("transB") else 1
        pair = [weights, self._producer.get(weights.input[0], weights)]
        is_per_channel = np.ndim(self._constants.get(weights.input[1], 1)) == 1
        if not is_per_channel or any(attributes(node).get("axis", 1) != axis for node in pair):
            yield f"needs a weight scale for each channel, on axis {axis}"

    def _residual(self, add: NodeProto) -> Iterator[str]:
        sources = [self._producer.get(name) for name in add.input]
        rounded = [node for node in sources if node is not None and node.op_type == _DQ]
        # A skip branch may be a convolution's output too, but then that tensor has other readers.
        if len(rounded) == 2 and any(len(self._readers[node.output[0]]) == 1 for node in rounded):
            yield "has both branches quantized, which stops fusion"

    def _is_integer(self, layer: NodeProto) -> bool:
        return self._made_by(layer.input[1]) == _DQ
