"""`edgekit doctor`."""

import platform
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

from edgekit.data.cache import cache_folder, stored_bytes
from edgekit.runtime.errors import first_line
from edgekit.runtime.hardware import hardware_kind, has_native_bf16, processor_name
from edgekit.runtime.runners.tensor_rt import NoTensorRT, find_tensorrt
from edgekit.runtime.threads import usable_cores
from edgekit.runtime.version import __version__

# Module: what does not work without it.
_LIBRARIES = {
    "torch": "distill, export",
    "torchvision": "distill, export",
    "timm": "distill, export",
    "onnx": "export",
    "onnxruntime": "export, and running onnx bundles",
    "openvino": "the openvino target",
    "pillow_heif": "HEIC photos",
}


@dataclass(frozen=True)
class DoctorResult:
    edgekit: str
    python: str
    processor: str
    cores: int
    hardware: str  # as calibration profiles name it
    native_bf16: bool
    training_device: str | None
    libraries: dict[str, str]  # name: version
    problems: list[str]
    cache: Path
    cache_mb: float


def doctor() -> DoctorResult:
    """What this machine can do. Each library is really imported, as a broken install still has a version."""
    libraries, problems = {}, []
    for name, needed_for in _LIBRARIES.items():
        try:
            libraries[name] = str(import_module(name).__version__)
        except Exception as error:  # a mismatched build raises anything
            problems.append(f"{name} does not load ({first_line(error)}). Reinstall it for: {needed_for}.")
    for target, package in (("litert", "litert-torch"), ("coreml", "coremltools")):
        libraries[package] = next(
            (d.version for d in distributions(name=package)), f'absent; pip install ".[{target}]"'
        )
    device = None
    if {"torch", "torchvision", "timm"} <= libraries.keys():
        from edgekit.training.compute import pick_device

        device = pick_device("auto").type
    try:
        trt, gpu = find_tensorrt()
        libraries["tensorrt"] = f"{trt.__version__} on {gpu.name}"
    except NoTensorRT:
        libraries["tensorrt"] = "not usable here; run trt bundles with --device"
    return DoctorResult(
        edgekit=__version__,
        python=platform.python_version(),
        processor=processor_name(),
        cores=usable_cores(),
        hardware=hardware_kind(),
        native_bf16=has_native_bf16(),
        training_device=device,
        libraries=libraries,
        problems=problems,
        cache=cache_folder(),
        cache_mb=round(stored_bytes() / 1e6, 1),
    )
