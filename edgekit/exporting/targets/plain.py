"""The plain form, which programs other than edgekit's runtime expect, and other changes to a graph's start."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgekit.runtime.arrays import INPUT

_OPSET, _IR_VERSION = 13, 7  # what TensorRT 8.2 and OpenCV 4.5 read
_DEFAULTS_ADDED_LATER = {"allowzero", "training_mode"}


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
    return _in_old_opset(model)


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


def _in_old_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """From 13 to 16, operators changed only by gaining types and optional attributes. ONNX's converter refuses."""
    old = deepcopy(model)
    old.graph.ClearField("node")
    for node in map(deepcopy, model.graph.node):
        if node.op_type == "HardSwish":
            gate = helper.make_node("HardSigmoid", node.input, [f"{node.name}.gate"], f"{node.name}.gate", alpha=1 / 6)
            old.graph.node.extend(
                [gate, helper.make_node("Mul", [node.input[0], *gate.output], node.output, node.name)]
            )
            continue
        for attribute in [each for each in node.attribute if each.name in _DEFAULTS_ADDED_LATER and not each.i]:
            node.attribute.remove(attribute)
        old.graph.node.append(node)
    old.opset_import[0].version, old.ir_version = _OPSET, _IR_VERSION
    try:
        onnx.checker.check_model(old, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return model
    return old
