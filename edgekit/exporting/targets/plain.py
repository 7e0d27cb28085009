"""The plain form, which programs other than edgekit's runtime expect, and other changes to a graph's start."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgekit.models.foreign.opsets import lowered
from edgekit.runtime.arrays import INPUT

_OPSET = 13  # what TensorRT 8.2 reads


def plain_form(model: onnx.ModelProto, takes_floats: bool) -> onnx.ModelProto:
    """One output. If it `takes_floats`, they lie channels first, and the opset is 13 where the operators allow."""
    kept = [output for output in model.graph.output if output.name == "probabilities"]
    model.graph.ClearField("output")
    model.graph.output.extend(kept)
    if not takes_floats:
        return model
    cast, subtract, multiply, transpose = _start_of(model)
    change_normalisation(model, lambda mean, scale: (mean.reshape(1, 3, 1, 1), scale.reshape(1, 3, 1, 1)))
    subtract.input[0], multiply.output[0] = INPUT, transpose.output[0]
    model.graph.node.remove(cast)
    model.graph.node.remove(transpose)
    _, height, width, _ = (side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", 3, height, width]))
    model.graph.ClearField("value_info")
    return lowered(model, _OPSET) or model


def change_normalisation(model: onnx.ModelProto, change: Callable[[Any, Any], Sequence[Any]]) -> None:
    """`change` takes and returns the mean and the scale, of which it gets one number for each colour."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = [node for node in _start_of(model) if node.op_type in ("Sub", "Mul")]
    tensors = [constants[node.input[1]] for node in nodes]
    for tensor, values in zip(tensors, change(*(numpy_helper.to_array(t).ravel()[:3] for t in tensors)), strict=True):
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))


def _start_of(model: onnx.ModelProto) -> list[NodeProto]:
    """The chain from the input to the end of its normalisation."""
    chain: list[NodeProto] = []
    name = INPUT
    for kind in ("Cast", "Sub", "Mul", "Transpose"):
        for node in (node for node in model.graph.node if node.op_type == kind and node.input[0] == name):
            chain, name = [*chain, node], node.output[0]
            break
    return chain
