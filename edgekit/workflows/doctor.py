"""`edgekit doctor`."""

import platform
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from edgekit.data.cache import stored_bytes
from edgekit.exporting.targets import TARGETS
from edgekit.runtime.engines import ENGINES
from edgekit.runtime.engines.base import EngineUnavailable
from edgekit.runtime.errors import first_line
from edgekit.runtime.hardware import hardware_kind, has_native_bf16, processor_name
from edgekit.runtime.storage.cache import cache_folder
from edgekit.runtime.threads import usable_cores
from edgekit.runtime.version import __version__

# Module: what does not work without it.
_LIBRARIES = {
    "torch": "distill, export",
    "torchvision": "distill, export",
    "timm": "distill, export",
    "onnx": "export",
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
    for target in TARGETS.values():
        engine = ENGINES[target.name]
        if target.is_extra:
            reason, absent = target.why_unavailable(), f'absent; pip install ".[{target.name}]"'
            libraries[target.packages[0]] = f"not usable: {reason}" if reason else target.installed_version() or absent
            continue
        try:
            libraries[engine.library] = engine.version()
        except EngineUnavailable as absence:
            if target.has_stand_in:
                libraries[engine.library] = f"not usable here. {absence}"
            else:
                problems.append(f"The target {target.name} does not work. {absence}")
    device = None
    if {"torch", "torchvision", "timm"} <= libraries.keys():
        from edgekit.training.compute import pick_device

        device = pick_device("auto").type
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
