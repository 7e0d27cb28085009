"""Spelling a graph in an older opset. ONNX's own converter refuses most steps downwards."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import onnx
from onnx import NodeProto, helper, numpy_helper

# Attributes that later opsets added, with the values that mean what the older operator did.
_ADDED_LATER = {"allowzero": 0, "training_mode": 0, "saturate": 1, "noop_with_empty_axes": 0}


def lowered(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """None if an operator has no older form. It goes no lower than 13, before which some meant something else."""
    old, constants = deepcopy(model), {tensor.name: tensor for tensor in model.graph.initializer}
    old.graph.ClearField("node")
    old.graph.node.extend(part for node in model.graph.node for part in _older(deepcopy(node), opset, constants))
    old.opset_import[0].version = opset
    old.ir_version = helper.find_min_ir_version_for(old.opset_import[:1])
    try:
        onnx.checker.check_model(old, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    return old


def _older(node: NodeProto, opset: int, constants: dict[str, Any]) -> Iterator[NodeProto]:
    for attribute in list(node.attribute):
        is_plain_pooling = (
            node.op_type == "AveragePool" and attribute.name == "dilations" and set(attribute.ints) == {1}
        )
        if _ADDED_LATER.get(attribute.name) == attribute.i or attribute.name == "num_outputs" or is_plain_pooling:
            node.attribute.remove(attribute)
    is_reduction = node.op_type.startswith("Reduce") and node.op_type != "ReduceSum"
    if is_reduction and opset < 18 and len(node.input) == 2 and node.input[1] in constants:
        node.attribute.append(
            helper.make_attribute("axes", numpy_helper.to_array(constants[node.input.pop()]).tolist())
        )
    if node.op_type == "HardSwish" and opset < 14:
        yield helper.make_node("HardSigmoid", node.input, [gate := f"{node.name}.gate"], gate, alpha=1 / 6)
        node = helper.make_node("Mul", [node.input[0], gate], node.output, node.name)
    yield node
