"""One folder for each export target, and the table of their names. The table itself imports nothing heavy."""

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

    def check_installed(self) -> None:
        if self.is_extra and self.installed_version() is None:
            raise EdgekitError(
                f"--target {self.name} needs {self.packages[0]}. In edgekit's checkout, run: "
                f'pip install ".[{self.name}]"'
            )


TARGETS = {
    target.name: target
    for target in (
        Target("onnx", "cpu", ("onnx", "onnxruntime")),
        Target("openvino", "cpu", ("openvino",)),
        Target("trt", "jetson", ("onnx", "onnxruntime"), has_stand_in=True, example_board="JETSON"),
        Target("litert", "android", ("litert-torch", "ai-edge-litert"), is_extra=True),
        Target("coreml", "ios", ("coremltools",), is_extra=True, has_stand_in=True),
    )
}
