"""Builds the candidates, measures each from its written file, and decides which one ships."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

import onnx

from edgekit.quantize.evidence import Comparison, Evidence
from edgekit.quantize.graph import Graph
from edgekit.quantize.half import SAFE_PEAK, largest_value
from edgekit.quantize.int8 import Int8Model
from edgekit.quantize.ladder import Material, climb
from edgekit.quantize.qdq import to_qdq
from edgekit.runtime.arrays import Floats
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.hardware import hardware_kind
from edgekit.runtime.notes import log
from edgekit.runtime.runners import open_runner
from edgekit.runtime.runners.base import ModelFile, Runner
from edgekit.runtime.timing import race
from edgekit.settings.profile import Precision, Profile

_WORTHWHILE_SPEEDUP = 1.05
_TIMING_SECONDS = 0.5

# What an engine rounds to 8 bits, beside a layer's weights. With "nothing" it computes in FP16, and needs no ladder.
Rounding = Literal["inputs", "inputs and outputs", "nothing"]


@dataclass(frozen=True)
class Written:
    """A model on disk in the target's format."""

    folder: Path
    files: list[Path]
    model: ModelFile

    @property
    def names(self) -> list[str]:
        return [file.relative_to(self.folder).as_posix() for file in self.files]

    def open_runner(self, threads: int = 0) -> Runner:
        return open_runner(self.model, threads)


# Times models side by side on a device. Returns each one's milliseconds, and what ran it.
DeviceTimer = Callable[[list[Written]], list[tuple[float, str]]]


@dataclass
class Candidate:
    precision: str
    method: str
    size_mb: float
    accuracy: Comparison
    p50_ms: float | None  # batch 1, one thread; None for a candidate that the device did not time
    speedup: float | None  # over the float model, timed in turns with it
    engine: str
    stands_in_for: str | None
    timed_on: str | None = None  # the device, if it was not this machine
    verdict: str = ""


class _Answers(NamedTuple):
    probabilities: Floats
    one_shot_top1: float


class _Entry(NamedTuple):
    candidate: Candidate
    written: Written
    answers: _Answers


@dataclass(frozen=True)
class Verdict:
    chosen: Candidate
    written: Written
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
    rounding: Rounding
    write: Callable[[onnx.ModelProto, Precision], Written]
    evidence: Evidence
    material: Material
    max_drop: float
    device_timer: DeviceTimer | None = None
    _tried: list[_Entry] = field(default_factory=list)
    _sensitivity: dict[str, float] = field(default_factory=dict)

    @cached_property
    def float_file(self) -> Written:
        return self.write(self.graph.to_onnx(), "fp32")

    def decide(self, forced: Precision | None) -> Verdict:
        reference = self._measure("float", self.float_file)
        if forced:
            chosen, reason = self._reach(forced) or self._refuse(forced), "asked for"
            self._time_on_device([chosen])
        elif self.device_timer:
            chosen, reason = self._fastest_on_device(), "fastest on the device within the limit"
        # Only the profile's own kind of machine may choose by timing: a laptop never chooses for a phone.
        elif hardware_kind() in self.profile.hardware:
            chosen, reason = self._reach("int8", timed=True) or reference, "fastest within the limit"
        else:
            chosen, reason = self._first_of(self.profile.prefer), f"what the {self.profile.name} profile prefers"
        if chosen is reference and not forced and len(self._tried) > 1:
            reason = "nothing smaller is worth it"
        reference.candidate.verdict = reference.candidate.verdict or "the reference"
        chosen.candidate.verdict = f"chosen: {reason}"
        return Verdict(chosen.candidate, chosen.written, [entry.candidate for entry in self._tried], self._sensitivity)

    def _first_of(self, precisions: list[Precision]) -> _Entry:
        return next(filter(None, map(self._reach, precisions)), self._tried[0])

    def _fastest_on_device(self) -> _Entry:
        floating = self._first_of([precision for precision in self.profile.prefer if precision != "int8"])
        integer = self._reach("int8")
        self._time_on_device([floating, *filter(None, [integer])])
        if integer is None:
            return floating
        wins = (integer.candidate.speedup or 0) >= _WORTHWHILE_SPEEDUP
        winner, loser = (integer, floating) if wins else (floating, integer)
        loser.candidate.verdict = "slower on the device" if wins else "no faster than float on the device"
        return winner

    def _time_on_device(self, entries: list[_Entry]) -> None:
        timings = self.device_timer([entry.written for entry in entries]) if self.device_timer else []
        for (candidate, _, _), (ms, device) in zip(entries, timings, strict=False):
            candidate.p50_ms, candidate.speedup, candidate.timed_on = ms, round(timings[0][0] / ms, 2), device

    def _reach(self, precision: Precision, timed: bool = False) -> _Entry | None:
        """The first acceptable candidate of this precision."""
        if precision == "fp32":
            return self._tried[0]
        if precision == "fp16" or self.rounding == "nothing":
            method = "half" if precision == "fp16" else "8-bit weights, half activations"
            candidate = self._measure(method, self.write(self.graph.to_onnx(), precision)).candidate
            if (peak := largest_value(self.graph, self.material.calibration)) > SAFE_PEAK:
                candidate.verdict = f"values reach {peak:.3g}, too near FP16's limit of 65504"
        else:
            judge, rounds_outputs = partial(self._judge_rung, timed), self.rounding == "inputs and outputs"
            self._sensitivity = climb(self.graph, self.profile, rounds_outputs, self.material, judge)
        return None if self._tried[-1].candidate.verdict else self._tried[-1]

    def _judge_rung(self, timed: bool, method: str, model: Int8Model) -> bool:
        candidate = self._measure(method, self.write(to_qdq(model, self.material.calibration), "int8")).candidate
        if timed and (candidate.speedup or 0) < _WORTHWHILE_SPEEDUP:
            candidate.verdict = "no faster than float here"  # and no higher rung is faster than this one
            return True
        return not candidate.verdict

    def _measure(self, method: str, written: Written) -> _Entry:
        runner = written.open_runner()
        probabilities, embeddings = self.evidence.runner(runner).run_all(self.evidence.views)
        answers = _Answers(probabilities, self.evidence.one_shot_top1(embeddings))
        exact = self._tried[0].answers if self._tried else answers
        accuracy = self.evidence.compare(
            probabilities, exact.probabilities, exact.one_shot_top1 - answers.one_shot_top1
        )
        candidate = Candidate(
            precision=written.model.precision,
            method=method,
            size_mb=round(sum(file.stat().st_size for file in written.files) / 1e6, 2),
            accuracy=accuracy,
            p50_ms=None,
            speedup=None,
            engine=runner.engine,
            stands_in_for=runner.stands_in_for,
            verdict="" if accuracy.within(self.max_drop) else f"loses more than {self.max_drop:g} points",
        )
        if self.device_timer is None:
            rivals = [self.float_file, written] if self._tried else [written]
            times = race([file.open_runner(1) for file in rivals], self.evidence.views[:1], _TIMING_SECONDS)
            candidate.p50_ms, candidate.speedup = times[-1], round(times[0] / times[-1], 2)
        log.info(
            "%s, %s: validation %.1f%%, drop %.2f points", candidate.precision, method, accuracy.val_top1, accuracy.drop
        )
        self._tried.append(_Entry(candidate, written, answers))
        return self._tried[-1]

    def _refuse(self, forced: Precision) -> NoReturn:
        candidates = [entry.candidate for entry in self._tried]
        best = min(candidates[1:], key=lambda candidate: candidate.accuracy.drop)
        if not best.verdict.startswith("loses"):
            raise TooInaccurate(
                f"{forced} is unsafe: {best.verdict}. No bundle was written. Use --precision fp32.", candidates
            )
        closest = math.ceil(round(best.accuracy.drop * 10, 6)) / 10
        message = f"{forced} loses {best.accuracy.drop:g} points at best, over the limit of {self.max_drop:g}."
        raise TooInaccurate(
            f"{message} No bundle was written. Accept it with --max-drop {closest:g}, or use --precision auto.",
            candidates,
        )
