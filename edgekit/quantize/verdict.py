"""Builds the candidates, measures each from its written file, and decides which one ships."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from edgekit.progress import log
from edgekit.quantize.evidence import Comparison, Evidence
from edgekit.quantize.graph import Graph
from edgekit.quantize.half import SAFE_PEAK, largest_value
from edgekit.quantize.int8 import Int8Model
from edgekit.quantize.ladder import Material, climb
from edgekit.quantize.qdq import to_qdq
from edgekit.runtime.arrays import Floats
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.hardware import hardware_kind
from edgekit.runtime.runners import Runner
from edgekit.runtime.timing import time_calls
from edgekit.settings.profile import Precision, Profile

_WORTHWHILE_SPEEDUP = 1.05
_TIMING_SECONDS = 0.5


@dataclass(frozen=True)
class Written:
    """A model on disk in the target's format."""

    files: list[Path]
    open_runner: Callable[[int], Runner]  # takes the number of threads


@dataclass
class Candidate:
    precision: Precision
    method: str
    size_mb: float
    accuracy: Comparison
    p50_ms: float  # batch 1, one thread, on this machine
    speedup: float  # over FP32, timed in turns with it
    engine: str
    stands_in_for: str | None
    verdict: str = ""


@dataclass(frozen=True)
class Verdict:
    chosen: Candidate
    written: Written
    probabilities: Floats  # the chosen file's, for the evidence
    candidates: list[Candidate]
    sensitivity: dict[str, float]


class TooInaccurate(EdgekitError):
    """A forced precision misses the limit."""

    def __init__(self, message: str, candidates: list[Candidate]) -> None:
        super().__init__(message)
        self.candidates = candidates


@dataclass
class Trial:
    """One export's search. `write` is the target's converter."""

    graph: Graph
    profile: Profile
    rounds_outputs: bool
    write: Callable[[onnx.ModelProto, Precision], Written]
    evidence: Evidence
    material: Material
    max_drop: float
    _tried: list[tuple[Candidate, Written, Floats]] = field(default_factory=list)
    _sensitivity: dict[str, float] = field(default_factory=dict)

    def decide(self, forced: Precision | None) -> Verdict:
        self._measure("fp32", "float", self.graph.to_onnx())
        # Only the profile's own kind of machine may choose by timing: a laptop never chooses for a phone.
        timed = not forced and hardware_kind() in self.profile.hardware
        order: list[Precision] = [forced] if forced else ["int8"] if timed else self.profile.prefer
        accepted = next((found for precision in order if (found := self._reach(precision, timed))), None)
        candidates = [candidate for candidate, _, _ in self._tried]
        if accepted is None and forced:
            raise self._refusal(forced, candidates)
        chosen = accepted or candidates[0]
        if forced:
            chosen.verdict = "chosen: asked for"
        elif timed and accepted:
            chosen.verdict = "chosen: fastest within the limit"
        elif accepted:
            chosen.verdict = f"chosen: what the {self.profile.name} profile prefers"
        else:
            chosen.verdict = "chosen: nothing smaller is worth it"
        candidates[0].verdict = candidates[0].verdict or "the reference"
        _, written, probabilities = next(entry for entry in self._tried if entry[0] is chosen)
        return Verdict(chosen, written, probabilities, candidates, self._sensitivity)

    def _reach(self, precision: Precision, timed: bool) -> Candidate | None:
        """The first acceptable candidate of this precision."""
        if precision == "fp32":
            return self._tried[0][0]
        if precision == "fp16":
            candidate = self._measure("fp16", "half", self.graph.to_onnx())
            if (peak := largest_value(self.graph, self.material.calibration)) > SAFE_PEAK:
                candidate.verdict = f"values reach {peak:.3g}, too near FP16's limit of 65504"
        else:
            judge = partial(self._judge_rung, timed)
            self._sensitivity = climb(self.graph, self.profile, self.rounds_outputs, self.material, judge)
            candidate = self._tried[-1][0]
        return None if candidate.verdict else candidate

    def _judge_rung(self, timed: bool, method: str, model: Int8Model) -> bool:
        candidate = self._measure("int8", method, to_qdq(model, self.material.calibration))
        if timed and candidate.speedup < _WORTHWHILE_SPEEDUP:
            candidate.verdict = "no faster than float here"  # and no higher rung is faster than this one
            return True
        return not candidate.verdict

    def _measure(self, precision: Precision, method: str, model: onnx.ModelProto) -> Candidate:
        written = self.write(model, precision)
        runner = written.open_runner(0)
        probabilities = runner.run_all(self.evidence.views).probabilities
        _, float_file, reference = self._tried[0] if self._tried else (None, written, probabilities)
        accuracy = self.evidence.compare(probabilities, reference)
        calls = [partial(file.open_runner(1).execute, self.evidence.views[:1]) for file in (written, float_file)]
        p50, float_p50 = (float(np.median(times)) for times in time_calls(calls, _TIMING_SECONDS))
        candidate = Candidate(
            precision=precision,
            method=method,
            size_mb=round(sum(file.stat().st_size for file in written.files) / 1e6, 2),
            accuracy=accuracy,
            p50_ms=round(p50, 3),
            speedup=round(float_p50 / p50, 2) if self._tried else 1.0,
            engine=runner.engine,
            stands_in_for=runner.stands_in_for,
            verdict="" if accuracy.within(self.max_drop) else f"loses more than {self.max_drop:g} points",
        )
        log.info("%s, %s: validation %.1f%%, drop %.2f points", precision, method, accuracy.val_top1, accuracy.drop)
        self._tried.append((candidate, written, probabilities))
        return candidate

    def _refusal(self, forced: Precision, candidates: list[Candidate]) -> TooInaccurate:
        best = min(candidates[1:], key=lambda candidate: candidate.accuracy.drop)
        if not best.verdict.startswith("loses"):
            return TooInaccurate(
                f"{forced} is unsafe: {best.verdict}. No bundle was written. Use --precision fp32.", candidates
            )
        closest = math.ceil(round(best.accuracy.drop * 10, 6)) / 10
        message = f"{forced} loses {best.accuracy.drop:g} points at best, over the limit of {self.max_drop:g}."
        return TooInaccurate(
            f"{message} No bundle was written. Accept it with --max-drop {closest:g}, or use --precision auto.",
            candidates,
        )
