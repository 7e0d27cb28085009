"""One folder for each export target, and the table of their names. The table itself imports nothing heavy."""

import platform
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, cast

from edgekit.runtime.errors import EdgekitError

if TYPE_CHECKING:
    from edgekit.exporting.targets.conversion import Converter
    from edgekit.runtime.engines import StandIn


@dataclass(frozen=True)
class Target:
    """Its folder, which has its name, holds `converter.py`, `readme.md.j2` and, if it has one, `stand_in.py`."""

    name: str  # also that of its engine in `ENGINES`, and of its extra in pyproject.toml
    default_profile: str
    packages: tuple[str, ...]  # whose versions the manifest records
    is_extra: bool = False  # a plain install lacks the first of those packages
    platforms: tuple[str, ...] = ()  # the only ones for which its converter is published
    newest_python: tuple[int, int] | None = None
    has_stand_in: bool = False  # for hosts that cannot run its engine
    example_board: str | None = None  # for advice on where to verify

    @property
    def converter(self) -> "Converter":
        return cast("Converter", import_module(f"{__name__}.{self.name}.converter").CONVERTER)

    @property
    def stand_in(self) -> "StandIn | None":
        return import_module(f"{__name__}.{self.name}.stand_in").open_stand_in if self.has_stand_in else None

    def installed_version(self) -> str | None:
        from importlib.metadata import distributions

        return next((found.version for found in distributions(name=self.packages[0])), None)

    def why_unavailable(self) -> str | None:
        """None if its converter is published for this machine, whether or not it is installed."""
        here = f"{platform.system()} on {platform.machine().lower()}".replace("Darwin", "macOS")
        if self.platforms and here not in self.platforms:
            return f"it is published only for {' and '.join(self.platforms)}, and this is {here}"
        if self.newest_python and sys.version_info[:2] > self.newest_python:
            return "it is published only for Python {}.{} and older".format(*self.newest_python)
        return None

    def check_installed(self) -> None:
        if not self.is_extra:
            return
        needs = f"--target {self.name} needs {self.packages[0]}"
        # Where there is no wheel, pip builds coremltools without its native parts.
        if reason := self.why_unavailable():
            raise EdgekitError(f"{needs}, but {reason}. Copy the run to such a set-up, and export it there.")
        if self.installed_version() is None:
            raise EdgekitError(f'{needs}. In edgekit\'s checkout, run: pip install ".[{self.name}]"')


TARGETS = {
    target.name: target
    for target in (
        Target("onnx", "cpu", ("onnx", "onnxruntime")),
        Target("openvino", "cpu", ("openvino",)),
        Target("trt", "jetson", ("onnx", "onnxruntime"), has_stand_in=True, example_board="JETSON"),
        Target(
            "litert",
            "android",
            ("litert-torch", "ai-edge-litert"),
            is_extra=True,
            platforms=("Linux on x86_64", "macOS on arm64"),
        ),
        Target(
            "coreml",
            "ios",
            ("coremltools",),
            is_extra=True,
            platforms=("Linux on x86_64", "macOS on arm64", "macOS on x86_64"),
            newest_python=(3, 13),
            has_stand_in=True,
        ),
    )
}
