"""LiteRT, formerly TensorFlow Lite."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from edgekit.exporting.quantize.qdq import with_float_weights
from edgekit.exporting.quantize.ranges import FLOORS
from edgekit.exporting.targets.conversion import Converter
from edgekit.exporting.targets.lifting import Lifted, Operators, converting
from edgekit.exporting.targets.litert.metadata import METADATA, append_labels, model_metadata
from edgekit.exporting.targets.plain import change_normalisation
from edgekit.runtime.arrays import INPUT, Pixels
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.settings.profile import Precision, Profile

_FLOAT32 = 0  # in the schema's TensorType
# The operators that the GPU delegate has a parser for, of those that classifiers use.
_ON_GPU = frozenset(
    """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EXP
    FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL NEG PAD POW PRELU QUANTIZE
    REDUCE_MAX RELU RELU6 RESHAPE RSQRT SLICE SOFTMAX SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH
    TRANSPOSE""".split()  # noqa: SIM905
)


def write_litert(model: onnx.ModelProto, precision: Precision, stem: Path) -> list[Path]:
    file = stem.with_suffix(".tflite")
    with converting("LiteRT"):
        _convert(model, file, quantized=precision == "int8")
        if precision == "fp16":
            _halve_weights(file)
    _finish(file, model)
    return [file]


def write_integer(model: onnx.ModelProto, photos: Pixels, stem: Path) -> list[Path]:
    """Google's quantizer has each operator's integer rules. It finds the weights on their grids already."""
    file = stem.with_suffix(".tflite")
    with converting("LiteRT"):
        from ai_edge_quantizer import quantizer, recipe

        _convert(model, file, quantized=False, input_type=torch.float32)
        rounder = quantizer.Quantizer(file.read_bytes(), recipe.static_wi8_ai8())
        ranges = rounder.calibrate({"serving_default": [{INPUT: photo[None].astype(np.float32)} for photo in photos]})
        (name,) = [name for name in ranges if INPUT in name and "serving_default" in name]
        ranges[name] = {"min": 0 * ranges[name]["min"], "max": 0 * ranges[name]["max"] + 255}  # one grey level a step
        for name in _hard_swish_inputs(file) & ranges.keys():
            ranges[name]["min"] = np.maximum(ranges[name]["min"], FLOORS["HardSwish"])
        file.write_bytes(
            rounder.quantize(ranges, enable_progress_bar=False, enable_progress_report=False).quantized_model
        )
    (graph,) = _read(file)[0].subgraphs
    if floats := [tensor.name.decode() for tensor in graph.tensors if tensor.type == _FLOAT32]:
        raise EdgekitError(
            f"LiteRT has no integer form of '{floats[0][:80]}'. For an NPU, train a convolutional student."
        )
    _finish(file, model)
    return [file]


def _hard_swish_inputs(file: Path) -> set[str]:
    """The tensors that no other operator reads."""
    model, names = _read(file)
    (graph,) = model.subgraphs
    reads = [(names[op.opcodeIndex] == "HARD_SWISH", tensor) for op in graph.operators for tensor in op.inputs]
    tensors = {tensor for is_swish, tensor in reads if is_swish} - {
        tensor for is_swish, tensor in reads if not is_swish
    }
    return {graph.tensors[tensor].name.decode() for tensor in tensors}


def _convert(model: onnx.ModelProto, file: Path, *, quantized: bool, input_type: torch.dtype = torch.uint8) -> None:
    import litert_torch
    from litert_torch.quantize.pt2e_quantizer import PT2EQuantizer, get_symmetric_quantization_config
    from litert_torch.quantize.quant_config import QuantConfig

    # This only tells the converter to fuse static Q/DQ pairs. The grids are the ladder's, already in the graph.
    config = QuantConfig(PT2EQuantizer().set_global(get_symmetric_quantization_config())) if quantized else None
    change_normalisation(model, lambda mean, scale: (mean, scale))  # the OpenGL delegate takes no row of constants
    module = Lifted(with_float_weights(model), _OPERATORS)
    litert_torch.convert(module, (), {INPUT: module.example.to(input_type)}, quant_config=config).export(str(file))


def _rounding(direction: str, attributes: dict[str, Any], values: Tensor, scale: Any, zero_point: Any) -> Any:
    operators = torch.ops.quantized_decomposed
    if isinstance(scale, Tensor):
        per_channel = getattr(operators, f"{direction}_per_channel").default
        return per_channel(values, scale, zero_point, attributes["axis"], -127, 127, torch.int8)
    return getattr(operators, f"{direction}_per_tensor").default(values, scale, zero_point, -128, 127, torch.int8)


def _hard_sigmoid(attributes: dict[str, Any], values: Tensor) -> Tensor:
    """A clamp from 0 to 1 would become RELU_0_TO_1, which the GPU delegate lacks."""
    return torch.nn.functional.relu6(values * (6 * attributes.get("alpha", 0.2)) + 6 * attributes.get("beta", 0.5)) / 6


_OPERATORS: Operators = {
    "HardSigmoid": _hard_sigmoid,
    "QuantizeLinear": partial(_rounding, "quantize"),
    "DequantizeLinear": partial(_rounding, "dequantize"),
}


def _halve_weights(file: Path) -> None:
    from ai_edge_quantizer import qtyping, quantizer

    caster = quantizer.Quantizer(file.read_bytes())
    caster.add_weight_only_config(".*", qtyping.TFLOperationName.ALL_SUPPORTED, 16, algorithm_key="float_casting")
    file.write_bytes(caster.quantize(enable_progress_bar=False, enable_progress_report=False).quantized_model)


def _read(file: Path) -> tuple[Any, list[str]]:
    """The model, and the names of its operator codes."""
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model_from_bytearray(bytearray(file.read_bytes()))
    return model, [flatbuffer_utils.opcode_to_name(model, index) for index in range(len(model.operatorCodes))]


def _finish(file: Path, source: onnx.ModelProto) -> None:
    """Refuses operators that need more than LiteRT itself, and adds what the converter cannot."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model, names = _read(file)
    if foreign := [name for name in names if name == "CUSTOM" or name.startswith("STABLEHLO")]:
        raise EdgekitError(f"This model needs {foreign[0]}, which is not built into LiteRT. Choose another student.")
    graph = model.subgraphs[0]
    cast = next(operator for operator in graph.operators if graph.inputs[0] in operator.inputs)
    if names[cast.opcodeIndex] == "CAST":  # no delegate casts bytes, and all dequantize them
        code = schema.BuiltinOperator.DEQUANTIZE
        model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        cast.opcodeIndex, cast.builtinOptionsType, cast.builtinOptions = len(names), 0, None
        graph.tensors[graph.inputs[0]].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    labels = next((entry.value for entry in source.metadata_props if entry.key == "labels"), None)
    (signature,) = model.signatureDefs
    names_by_tensor = {output.tensorIndex: output.name.decode() for output in signature.outputs}
    entries = {METADATA: model_metadata([names_by_tensor[tensor] for tensor in graph.outputs])}
    for name, content in (entries | ({"labels": labels.encode()} if labels else {})).items():
        model.metadata.append(schema.MetadataT(name=name, buffer=len(model.buffers)))
        model.buffers.append(schema.BufferT(data=list(content)))
    file.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    if labels:
        append_labels(file, json.loads(labels))


def _lint_for_gpu(file: Path, profile: Profile) -> dict[str, Any]:
    """LiteRT's own analyzer is of no use for this: as pip installs it, it passes every model."""
    model, names = _read(file)
    (graph,) = model.subgraphs
    found = {f"it has no {names[op.opcodeIndex]}" for op in graph.operators if names[op.opcodeIndex] not in _ON_GPU}
    found |= {"it takes no tensor of over 4 axes" for t in graph.tensors if t.shape is not None and len(t.shape) > 4}
    problems = sorted(found)
    if problems and not profile.integer_only:
        log.warning("Android's GPU delegate will leave parts of this model to the CPU (%s)", problems[0])
    return {"builtin_operators_only": True, "gpu_delegate_problems": problems}


def _check_profile(profile: Profile) -> None:
    if profile.activations == "uint8":
        raise EdgekitError(
            f"The profile '{profile.name}' is not for LiteRT, which needs `activations: int8`. Use android or arm."
        )


CONVERTER = Converter(
    rounding="inputs and outputs",
    write=write_litert,
    write_integer=write_integer,
    runs_heads=False,
    check_profile=_check_profile,
    inspect=_lint_for_gpu,
)
