"""What a target's converter must supply, and the files that it writes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Literal

import onnx

from edgekit.exporting.targets import TARGETS, Target
from edgekit.exporting.targets.plain import plain_form
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.bundle.manifest import Manifest
from edgekit.runtime.engines import ENGINES, open_runner
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Runner
from edgekit.settings.profile import Precision, Profile

# What an engine rounds to 8 bits, beside a layer's weights. With "nothing" it computes in FP16, and needs no ladder.
Rounding = Literal["inputs", "inputs and outputs", "nothing"]


@dataclass(frozen=True)
class Converter:
    rounding: Rounding
    # Writes a float or Q/DQ graph to a path without a suffix, and returns the files: the one to open comes first.
    write: Callable[[onnx.ModelProto, Precision, Path], list[Path]]
    # As `write`, from a float graph with rounded weights, and photos on which to find the ranges of all tensors.
    write_integer: Callable[[onnx.ModelProto, Pixels, Path], list[Path]] | None = None
    halves_floats: bool = False  # the float layers of an INT8 model run in FP16
    highest_opset: int = 20
    runs_heads: bool = True  # the second graph of RSaD and FFSNet
    write_extras: Callable[[Path, Manifest], None] = lambda folder, manifest: None  # more files for the bundle
    check_profile: Callable[[Profile], None] = lambda profile: None
    adapt: Callable[[onnx.ModelProto, Profile], onnx.ModelProto] = lambda model, profile: model  # before `write`
    inspect: Callable[[Path, Profile], dict[str, Any]] = lambda file, profile: {}  # the manifest's `checks`

    def opset_for(self, profile: Profile) -> int:
        return min(profile.opset, self.highest_opset)


@dataclass(frozen=True)
class ConvertedModel:
    """A model on disk in the target's format."""

    folder: Path
    files: list[Path]
    model: ModelFile
    graph: bytes  # the ONNX model that it was converted from

    @property
    def names(self) -> list[str]:
        return [file.relative_to(self.folder).as_posix() for file in self.files]

    def open_runner(self, threads: int = 0) -> Runner:
        return open_runner(self.model, EngineOptions(threads), TARGETS[self.model.target].stand_in)


def convert(
    target: Target,
    model: onnx.ModelProto,
    precision: Precision,
    profile: Profile,
    scratch: Path,
    *,
    photos: Pixels | None = None,
    plain: bool = False,
) -> ConvertedModel:
    """Writes into a new folder under `scratch`. An integer-only profile needs the calibration `photos`."""
    folder, converter, graph = Path(mkdtemp(dir=scratch)), target.converter, model.SerializeToString()
    model = plain_form(model, ENGINES[target.name].plain_takes_floats) if plain else model
    if precision == "int8" and profile.integer_only and converter.write_integer and photos is not None:
        files = converter.write_integer(model, photos, folder / "model")
    else:
        files = converter.write(converter.adapt(model, profile), precision, folder / "model")
    weight_bits = profile.weight_bits if precision == "int8" else None
    return ConvertedModel(folder, files, ModelFile(target.name, files[0], precision, weight_bits, plain), graph)
