"""What a target must supply."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import onnx

from edgekit.quantize.verdict import Rounding, Written
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.runners.base import ModelFile
from edgekit.settings.profile import Precision, Profile


@dataclass(frozen=True)
class Target:
    name: str
    default_profile: str
    rounding: Rounding
    # Writes a float or Q/DQ graph to a path without a suffix, and returns the files: the one to open comes first.
    write: Callable[[onnx.ModelProto, Precision, Path], list[Path]]
    libraries: tuple[str, ...]  # whose versions the manifest records
    highest_opset: int = 20
    extra_module: str | None = None  # one that comes only with the extra of the target's name
    runs_heads: bool = True  # the second graph of RSaD and FFSNet
    write_extras: Callable[[Path, list[str]], None] = lambda folder, classes: None  # more files for the bundle
    check_profile: Callable[[Profile], None] = lambda profile: None
    adapt: Callable[[onnx.ModelProto, Profile], onnx.ModelProto] = lambda model, profile: model  # before `write`
    inspect: Callable[[Path, Profile], dict[str, Any]] = lambda file, profile: {}  # the manifest's `checks`

    def opset_for(self, profile: Profile) -> int:
        return min(profile.opset, self.highest_opset)

    def written(self, model: onnx.ModelProto, precision: Precision, profile: Profile, scratch: Path) -> Written:
        folder = Path(mkdtemp(dir=scratch))
        files = self.write(self.adapt(model, profile), precision, folder / "model")
        weight_bits = profile.weight_bits if precision == "int8" else None
        return Written(folder, files, ModelFile(self.name, files[0], precision, weight_bits))

    def check_installed(self) -> None:
        if self.extra_module and find_spec(self.extra_module) is None:
            raise EdgekitError(
                f"--target {self.name} needs {self.extra_module}. In edgekit's checkout, run: "
                f'pip install ".[{self.name}]"'
            )
