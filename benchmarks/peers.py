"""ONNX Runtime's and NNCF's own quantizers, on edgekit's float export and its calibration photos."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino
from onnxruntime import quantization

from edgekit.runtime.arrays import Indices, Pixels


@dataclass(frozen=True)
class Photos:
    calibration: Pixels
    val: Pixels
    val_labels: Indices


class _Reader:
    def __init__(self, pixels: Pixels) -> None:
        self._feeds = ({"pixels": pixels[start : start + 8]} for start in range(0, len(pixels) - 7, 8))

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def _ort(source: Path, out: Path, photos: Photos, **options: Any) -> Path:
    quantization.quant_pre_process(source, out / "prepared.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(out / "prepared.onnx", out / "model.onnx", _Reader(photos.calibration), **options)
    return out / "model.onnx"


def _ort_tuned(source: Path, out: Path, photos: Photos) -> Path:
    """As its docs advise for x86, with 7-bit weights for CPUs without VNNI, and the softmax left in float."""
    return _ort(
        source,
        out,
        photos,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "Gemm", "Add", "Relu", "MaxPool", "GlobalAveragePool"],
        extra_options={"CalibMovingAverage": True},
    )


def _nncf(
    source: Path, out: Path, photos: Photos, quantize: Callable[..., Any] = nncf.quantize, **options: Any
) -> Path:
    calibration = nncf.Dataset([photo[None] for photo in photos.calibration])
    model = quantize(openvino.Core().read_model(source), calibration, subset_size=len(photos.calibration), **options)
    openvino.save_model(model, out / "model.xml", compress_to_fp16=False)
    return out / "model.xml"


def _nncf_tuned(source: Path, out: Path, photos: Photos) -> Path:
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    preset = nncf.QuantizationPreset.MIXED
    return _nncf(source, out, photos, preset=preset, advanced_parameters=advanced)


def _nncf_accuracy_control(source: Path, out: Path, photos: Photos) -> Path:
    def accuracy(model: Any, items: Iterable[tuple[Pixels, int]]) -> float:
        return float(np.mean([model(pixels)[0].argmax() == label for pixels, label in items]))

    labelled = [(photo[None], label) for photo, label in zip(photos.val, photos.val_labels, strict=True)]
    validation = nncf.Dataset(labelled, lambda item: item[0])
    quantize = nncf.quantize_with_accuracy_control
    return _nncf(source, out, photos, quantize, validation_dataset=validation, validation_fn=accuracy, max_drop=0.005)


# Target: name: a function from the float model file, an output folder and photos, to the INT8 file.
PEERS: dict[str, dict[str, Callable[[Path, Path, Photos], Path]]] = {
    "onnx": {"defaults": _ort, "tuned": _ort_tuned},
    "openvino": {"defaults": _nncf, "tuned": _nncf_tuned, "accuracy control": _nncf_accuracy_control},
}
