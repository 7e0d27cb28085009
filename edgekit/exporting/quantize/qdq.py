"""Writing an INT8 model as a Q/DQ graph, with ONNX Runtime's quantizer and our grids in place of its own."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.exporting.quantize.graph import attributes
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.progress import without_logs
from edgekit.runtime.arrays import Pixels

_MARKER = ".marker"


def to_qdq(model: Int8Model, example: Pixels) -> onnx.ModelProto:
    from onnxruntime.quantization import QuantType, quantize_static

    nodes = model.integer_nodes()
    nodes += [fused for node in nodes if (fused := model.fused_activation(node)) is not None]
    float_model = model.with_rounded_weights()
    if not model.rounds_outputs:
        # The quantizer would round both branches of a sum, so it is shown a reader of the skip branch alone.
        markers = [
            helper.make_node("Identity", model.activations_of(node), [node.name + _MARKER], node.name + _MARKER)
            for node in nodes
            if node.op_type == "Add"
        ]
        float_model.graph.node.extend(markers)
        nodes = [node for node in nodes if node.op_type != "Add"] + markers
    with TemporaryDirectory() as folder, without_logs():
        source, written = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(float_model, source)
        quantize_static(
            source,
            written,
            _OneBatch({model.graph.input: example[:1]}),
            per_channel=True,
            activation_type=QuantType.QUInt8 if model.profile.activations == "uint8" else QuantType.QInt8,
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            extra_options={
                "TensorQuantOverrides": _overrides(model),
                "QuantizeBias": model.rounds_outputs,
                "OpTypesToExcludeOutputQuantization": [
                    "Gemm",
                    "MatMul",
                    "Identity",
                    *([] if model.rounds_outputs else ["Conv"]),
                ],
            },
        )
        result = onnx.load(written)
    for entries in (result.graph.node, result.graph.value_info):
        for entry in [entry for entry in entries if entry.name.endswith(_MARKER)]:
            entries.remove(entry)
    if model.rounds_outputs:
        _shield_float_layers(result, model.kept_float)
    return result


def with_float_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """TensorRT 8 and LiteRT's converter take no integer constants: they fold float weights and a Q themselves."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for position, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "DequantizeLinear" and node.input[0] in constants:
            name, axis = node.input[0], attributes(node).get("axis", 0)
            whole, steps = (numpy_helper.to_array(constants[key]) for key in node.input[:2])
            others = [other for other in range(whole.ndim) if other != axis]
            values = (whole * np.expand_dims(steps, others)).astype(np.float32)
            if whole.dtype == np.int32:  # a bias, whose steps follow from those of the input and the weights
                constants[name].CopyFrom(numpy_helper.from_array(values, node.output[0]))
                del model.graph.node[position]
            else:
                constants[name].CopyFrom(numpy_helper.from_array(values, f"{name}.float"))
                inputs = [f"{name}.float", *node.input[1:]]
                model.graph.node.insert(position, helper.make_node("QuantizeLinear", inputs, [name], name, axis=axis))
    return model


def _overrides(model: Int8Model) -> dict[str, list[dict[str, Any]]]:
    overrides: dict[str, list[dict[str, Any]]] = {}
    offset, dtype = (0, np.uint8) if model.profile.activations == "uint8" else (128, np.int8)
    for name in model.rounded_activations():
        grid = model.grids[name]
        overrides[name] = [
            {"scale": np.array(grid.scale, np.float32), "zero_point": np.array(grid.zero_point - offset, dtype)}
        ]
    for name, layer in model.rounded_weights().items():
        axis, steps = model.graph.weight_axis(layer), model.weight_steps[name].flatten().tolist()
        overrides[name] = [
            {"axis": axis, "scale": np.array(step, np.float32), "zero_point": np.array(0, np.int8)} for step in steps
        ]
    return overrides


def _shield_float_layers(model: onnx.ModelProto, kept_float: frozenset[str]) -> None:
    """On loading, ONNX Runtime quantizes any float layer between a DQ and a Q, per tensor and badly.

    A Clip that clips nothing breaks that pattern.
    """
    dequantized = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for position, node in reversed(list(enumerate(model.graph.node))):
        if node.name in kept_float and node.op_type in ("Conv", "Gemm") and node.input[0] in dequantized:
            source, floor, shielded = node.input[0], f"{node.name}.floor", f"{node.name}.input"
            node.input[0] = shielded
            model.graph.initializer.append(numpy_helper.from_array(np.array(-1e30, np.float32), floor))
            model.graph.node.insert(
                position, helper.make_node("Clip", [source, floor], [shielded], f"{node.name}.shield")
            )


class _OneBatch:
    """The quantizer insists on calibrating, though every range that it finds is overridden."""

    def __init__(self, feed: dict[str, Pixels]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)
