"""ONNX for TensorRT. An engine belongs to one GPU and version, so it is built on the device."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.runtime.errors import EdgekitError
from edgekit.settings.profile import Precision, Profile
from edgekit.targets.base import Target
from edgekit.targets.onnx_runtime import finished
from edgekit.targets.tensorrt_lint import lint


def write_tensorrt(model: onnx.ModelProto, precision: Precision, stem: Path) -> list[Path]:
    model = finished(_with_float_weights(model), precision)
    if problems := lint(model):
        raise EdgekitError(
            f"TensorRT 8.5 to 11 cannot take this model: {'; '.join(problems[:3])}. Choose another student."
        )
    onnx.save(model, stem.with_suffix(".onnx"))
    return [stem.with_suffix(".onnx")]


def _with_float_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """TensorRT 8 has no int8 constants: it wants float weights and a Q, which it folds while it builds."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for position, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "DequantizeLinear" and node.input[0] in constants:
            name, axis = node.input[0], helper.get_node_attr_value(node, "axis")
            whole, steps = (numpy_helper.to_array(constants[key]) for key in node.input[:2])
            steps = np.expand_dims(steps, [other for other in range(whole.ndim) if other != axis])
            constants[name].CopyFrom(numpy_helper.from_array(whole * steps, f"{name}.float"))
            rounding = helper.make_node("QuantizeLinear", [f"{name}.float", *node.input[1:]], [name], name, axis=axis)
            model.graph.node.insert(position, rounding)
    return model


def _write_deepstream_labels(folder: Path, classes: list[str]) -> None:
    """DeepStream wants a classifier's names on one line, and has no escape for its separator."""
    (folder / "deepstream-labels.txt").write_text(";".join(name.replace(";", ",") for name in classes) + "\n", "utf-8")


def _check_profile(profile: Profile) -> None:
    if profile.activations != "int8-symmetric" or profile.hardware:
        raise EdgekitError(
            f"The profile '{profile.name}' is not for TensorRT, which needs `activations: int8-symmetric` and "
            "`hardware: []`. Use --profile jetson, or a file with those keys."
        )


TENSORRT = Target(
    "trt",
    "jetson",
    rounds_outputs=False,
    write=write_tensorrt,
    libraries=("onnx", "onnxruntime"),
    highest_opset=16,  # 17 brings LayerNormalization, which TensorRT 8.5 lacks
    write_extras=_write_deepstream_labels,
    check_profile=_check_profile,
)
