"""OpenVINO's own format."""

from pathlib import Path

import onnx

from edgekit.settings.profile import Precision
from edgekit.targets.base import Target


def write_openvino(model: onnx.ModelProto, precision: Precision, folder: Path) -> list[Path]:
    import openvino

    converted = openvino.Core().read_model(model.SerializeToString())
    for entry in model.metadata_props:
        if entry.key == "labels":
            converted.set_rt_info(entry.value, "labels")
    openvino.save_model(converted, folder / "model.xml", compress_to_fp16=precision == "fp16")
    return [folder / "model.xml", folder / "model.bin"]


OPENVINO = Target("openvino", "cpu", rounds_outputs=False, write=write_openvino, libraries=("openvino",))
