"""Whether a student is fast enough on the real target."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.qdq import to_qdq
from edgekit.exporting.targets import TARGETS, Target
from edgekit.exporting.targets.conversion import convert
from edgekit.exporting.tracing import trace
from edgekit.models.backbones import RANDOM
from edgekit.models.classifier import Classifier, Deployed
from edgekit.remote.device import Device, reach
from edgekit.runs.reading import find_student
from edgekit.runtime.engines.base import BuildFailed
from edgekit.runtime.errors import EdgekitError, look_up
from edgekit.runtime.hardware import hardware_kind
from edgekit.runtime.logs import log
from edgekit.runtime.measure.timing import race
from edgekit.settings.profile import Precision, load_profile
from edgekit.settings.recipe import Recipe
from edgekit.settings.sizes import as_shape

_HEADROOM = 0.85  # timings vary, and the real INT8 model may keep some layers in float
_MOST_THAT_INT8_GAINS = 4
_UNITS = {"us": 1e-3, "µs": 1e-3, "ms": 1, "s": 1e3}


def milliseconds(latency: str | float) -> float:
    """Takes a time such as "2ms" or "0.5 s", or a number of milliseconds."""
    found = re.fullmatch(rf"(\d*\.?\d+)\s*({'|'.join(_UNITS)})?", str(latency).strip().lower())
    if not found or not float(found[1]):
        raise EdgekitError(f"--latency takes a time above 0, such as 2ms or 0.5ms, not '{latency}'.")
    return float(found[1]) * _UNITS[found[2] or "ms"]


@contextmanager
def latency_check(
    recipe: Recipe, width: int, fastest: tuple[str, int | str]
) -> Iterator[Callable[[str, int | str], bool]]:
    """Yields whether a model fits at a size. `width` is the last layer's. It is an error if not even `fastest` fits."""
    budget, target = recipe.budget, look_up("target", str(recipe.budget.target), TARGETS)
    target.check_installed()
    if load_profile(target.default_profile).phone and not budget.device:
        raise _not_the_real_device(target)
    limit = _HEADROOM * (budget.ms or 0)
    with reach(budget.device, [target.name]) if budget.device else nullcontext() as board:
        clock = _Clock(recipe, target, board, width, limit)
        if (ms := clock.time(*fastest, exactly=True)) > limit:
            raise EdgekitError(
                f"No student fits into {budget.ms:g} ms on {target.name}. The fastest, {fastest[0]} at "
                f"{fastest[1]} px, takes {ms:.2f} ms. "
                f"With room for variation, that needs --latency {ms / _HEADROOM**2:.2f}ms."
            )
        yield lambda name, size: (name, size) == fastest or clock.time(name, size) <= limit


@dataclass(frozen=True)
class _Clock:
    """Times untrained students, in the precisions that `export` may ship."""

    recipe: Recipe
    target: Target
    board: Device | None
    width: int  # of the last layer
    limit: float

    def time(self, name: str, size: int | str, exactly: bool = False) -> float:
        """Unless `exactly`, INT8 is tried only where it could change the outcome."""
        profile, student = load_profile(self.target.default_profile), self.recipe.student
        source = find_student(name, RANDOM, student.attention, student.pool)
        model = Deployed(Classifier(source, as_shape(size), self.width), 1.0)
        graph = Graph(trace(model, list(map(str, range(self.width))), self.target.converter.opset_for(profile)))
        pixels = np.random.default_rng(0).integers(256, size=(2, *as_shape(size), 3), dtype=np.uint8)
        floating = next(precision for precision in profile.prefer if precision != "int8")
        ms = self._timed(graph.to_onnx(), floating, pixels)
        timing_decides = self.board is not None or hardware_kind() in profile.hardware
        if timing_decides and self.limit < ms and (exactly or ms < _MOST_THAT_INT8_GAINS * self.limit):
            quick = profile.model_copy(update={"range_estimator": "minmax"})
            rounded = Int8Model.calibrated(graph, quick, self.target.converter.rounding == "inputs and outputs", pixels)
            with suppress(BuildFailed):  # float then ships
                ms = min(ms, self._timed(to_qdq(rounded, pixels), "int8", pixels))
        log.info("%s at %s px: %.2f ms", name, size, ms)
        return ms

    def _timed(self, model: Any, precision: Precision, pixels: Any) -> float:
        with TemporaryDirectory() as folder:
            file = convert(self.target, model, precision, load_profile(self.target.default_profile), Path(folder))
            if self.board:
                (timing,) = self.board.race([(file.model, file.files)], pixels.shape[1:3])
                if timing is None:
                    raise BuildFailed(f"The device cannot build this student in {precision}.")
                return float(timing["p50_ms"])
            runner = file.open_runner(threads=1)
            if runner.stands_in_for:
                raise _not_the_real_device(self.target)
            return race([runner], pixels[:1], 0.3)[0]


def _not_the_real_device(target: Target) -> EdgekitError:
    return EdgekitError(
        f"This machine's timings say nothing about {target.name} on its real device. "
        "For a Linux board, add --device ssh://HOST. Otherwise choose --student and --size yourself."
    )
