"""What a target must supply."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

from edgekit.settings.profile import Precision, Profile


@dataclass(frozen=True)
class Target:
    name: str
    default_profile: str
    rounds_outputs: bool  # see `Int8Model`
    # Writes a float or Q/DQ graph to a path without a suffix, and returns the files: the one to open comes first.
    write: Callable[[onnx.ModelProto, Precision, Path], list[Path]]
    libraries: tuple[str, ...]  # whose versions the manifest records
    highest_opset: int = 20
    write_extras: Callable[[Path, list[str]], None] = lambda folder, classes: None  # more files for the bundle
    check_profile: Callable[[Profile], None] = lambda profile: None

    def opset_for(self, profile: Profile) -> int:
        return min(profile.opset, self.highest_opset)
