"""A calibration profile: how to quantize for one kind of device. calibration/cpu.yaml explains the keys."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from edgekit.settings.loading import Strict, find_file, merged, read_mapping, shipped, validated

Precision = Literal["fp32", "fp16", "int8"]


class Profile(Strict):
    name: str
    description: str
    hardware: list[Literal["x86", "x86-vnni", "arm"]]
    prefer: list[Precision]
    activations: Literal["uint8", "int8", "int8-symmetric"]
    weight_bits: Annotated[int, Field(ge=7, le=8)]
    range_estimator: Literal["mse", "percentile", "minmax"]
    samples: Annotated[int, Field(ge=1, le=4096)]
    phone: bool
    integer_only: bool
    max_drop: Annotated[float, Field(ge=0, le=100)]
    opset: Annotated[int, Field(ge=14, le=20)]


def load_profile(name_or_path: str | Path) -> Profile:
    path = find_file("profile", name_or_path, "calibration")
    values = merged(read_mapping(shipped("calibration")["cpu"]), {"name": path.stem, "description": ""})
    return validated(Profile, merged(values, read_mapping(path)), str(path))
