"""ONNX for TensorRT. An engine belongs to one GPU and version, so it is built on the device."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from edgekit.exporting.quantize.qdq import with_float_weights
from edgekit.exporting.targets.conversion import Converter
from edgekit.exporting.targets.onnx.converter import finished
from edgekit.exporting.targets.trt.lint import lint
from edgekit.runtime.arrays import INPUT
from edgekit.runtime.bundle.manifest import Manifest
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


def _write_for_other_programs(folder: Path, manifest: Manifest) -> None:
    """Only the plain form suits them."""
    if manifest.plain:
        # DeepStream wants a classifier's names on one line, and has no escape for its separator.
        names = ";".join(name.replace(";", ",") for name in manifest.classes)
        (folder / "deepstream-labels.txt").write_text(f"{names}\n", "utf-8")
        onnx.save(_for_jetson_inference(onnx.load(folder / manifest.model_files[0])), folder / "jetson-inference.onnx")


def _for_jetson_inference(model: onnx.ModelProto) -> onnx.ModelProto:
    """Its imageNet normalises for ImageNet whatever the model, so this copy first undoes that. It takes one photo."""
    from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed

    for node in model.graph.node:
        node.input[:] = ["restored" if name == INPUT else name for name in node.input]
    for name, values in {"imagenet_std": IMAGENET_DEFAULT_STD, "imagenet_mean": IMAGENET_DEFAULT_MEAN}.items():
        model.graph.initializer.append(
            numpy_helper.from_array(255 * np.array(values, np.float32).reshape(1, 3, 1, 1), name)
        )
    model.graph.node.insert(0, helper.make_node("Add", ["rescaled", "imagenet_mean"], ["restored"], "restore"))
    model.graph.node.insert(0, helper.make_node("Mul", [INPUT, "imagenet_std"], ["rescaled"], "rescale"))
    make_dim_param_fixed(model.graph, "batch", 1)
    return model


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
    write_extras=_write_for_other_programs,
    halves_floats=True,
    check_profile=_check_profile,
)
