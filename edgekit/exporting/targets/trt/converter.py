"""ONNX for TensorRT. An engine belongs to one GPU and version, so it is built on the device."""

from pathlib import Path

import onnx

from edgekit.exporting.quantize.qdq import with_float_weights
from edgekit.exporting.targets.conversion import Converter
from edgekit.exporting.targets.onnx.converter import finished
from edgekit.exporting.targets.trt.lint import lint
from edgekit.runtime.errors import EdgekitError
from edgekit.settings.profile import Precision, Profile


def write_tensorrt(model: onnx.ModelProto, precision: Precision, stem: Path) -> list[Path]:
    model = finished(with_float_weights(model), precision)
    if problems := lint(model):
        raise EdgekitError(
            f"TensorRT 8.5 to 11 cannot take this model: {'; '.join(problems[:3])}. Choose another student."
        )
    onnx.save(model, stem.with_suffix(".onnx"))
    return [stem.with_suffix(".onnx")]


def _write_deepstream_labels(folder: Path, classes: list[str]) -> None:
    """DeepStream wants a classifier's names on one line, and has no escape for its separator."""
    (folder / "deepstream-labels.txt").write_text(";".join(name.replace(";", ",") for name in classes) + "\n", "utf-8")


def _check_profile(profile: Profile) -> None:
    if profile.activations != "int8-symmetric" or profile.hardware:
        raise EdgekitError(
            f"The profile '{profile.name}' is not for TensorRT, which needs `activations: int8-symmetric` and "
            "`hardware: []`. Use --profile jetson, or a file with those keys."
        )


CONVERTER = Converter(
    rounding="inputs",
    write=write_tensorrt,
    highest_opset=16,  # 17 brings LayerNormalization, which TensorRT 8.5 lacks
    write_extras=_write_deepstream_labels,
    check_profile=_check_profile,
)
