"""OpenVINO's own format."""

import io
from pathlib import Path

import onnx

from edgekit.exporting.targets.conversion import Converter
from edgekit.runtime.errors import EdgekitError
from edgekit.settings.profile import Precision


def write_openvino(model: onnx.ModelProto, precision: Precision, stem: Path) -> list[Path]:
    import openvino

    # Unlike `read_model`, this folds the shape arithmetic and Q/DQ pairs, which halves the XML.
    converted = openvino.convert_model(io.BytesIO(model.SerializeToString()))
    for entry in model.metadata_props:
        if entry.key == "labels":
            converted.set_rt_info(entry.value, "labels")
    try:
        openvino.save_model(converted, stem.with_suffix(".xml"), compress_to_fp16=precision == "fp16")
    except RuntimeError as error:  # it raises no OSError
        raise EdgekitError(f"OpenVINO cannot write to {stem.parent}. Check that its disk has room.") from error
    return [stem.with_suffix(".xml"), stem.with_suffix(".bin")]


CONVERTER = Converter(rounding="inputs", write=write_openvino)
