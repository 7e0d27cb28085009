"""Builds the candidates, measures each from its written file, and decides which one ships."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, NoReturn

from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.half import SAFE_PEAK, largest_value
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.ladder import CalibrationPhotos, Verdict, climb
from edgekit.exporting.quantize.qdq import to_qdq
from edgekit.exporting.targets.conversion import ConvertedModel, Rounding
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.engines.base import BuildFailed
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.hardware import hardware_kind
from edgekit.runtime.logs import log
from edgekit.runtime.measure.timing import race
from edgekit.settings.profile import Precision, Profile
from edgekit.tasks.evidence import Comparison, Evidence

_WORTHWHILE_SPEEDUP = 1.05
_TIMING_SECONDS = 0.5


# Times models side by side on a device. Returns each one's milliseconds, and what ran it; None if it does not build.
DeviceTimer = Callable[[list[ConvertedModel]], list[tuple[float, str] | None]]


Outcome = Literal["acceptable", "chosen", "inaccurate", "overflows", "slower", "unbuildable"]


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
    conclusive: bool = True  # false if the interval of the drop includes the limit
    outcome: Outcome = "acceptable"
    verdict: str = ""  # the outcome in words

    def conclude(self, outcome: Outcome, verdict: str) -> None:
        self.outcome, self.verdict = outcome, verdict


class _Entry(NamedTuple):
    candidate: Candidate
    file: ConvertedModel
    outputs: Outputs


class _Timing(NamedTuple):
    p50_ms: float | None = None
    speedup: float | None = None


@dataclass(frozen=True)
class Selection:
    chosen: Candidate
    file: ConvertedModel
    candidates: list[Candidate]
    sensitivity: dict[str, float]
    outputs: Outputs  # of that file, for all views of the evidence
    float_outputs: Outputs


class TooInaccurate(EdgekitError):
    """A forced precision misses the limit."""

    def __init__(self, message: str, candidates: list[Candidate]) -> None:
        super().__init__(message)
        self.candidates = candidates


@dataclass
class PrecisionSearch:
    """One export's search. `write` is the target's converter."""

    graph: Graph
    profile: Profile
    rounding: Rounding
    write: Callable[..., ConvertedModel]  # takes a graph and its precision
    evidence: Evidence
    photos: CalibrationPhotos
    max_drop: float
    halves_floats: bool = False
    device_timer: DeviceTimer | None = None
    _tried: list[_Entry] = field(default_factory=list)  # all but the reference
    _sensitivity: dict[str, float] = field(default_factory=dict)

    @cached_property
    def float_file(self) -> ConvertedModel:
        return self.write(self.graph.to_onnx(), "fp32")

    @cached_property
    def _peak(self) -> float:
        return largest_value(self.graph, self.photos.calibration)

    @cached_property
    def _reference(self) -> _Entry:
        """Measured when it is first needed, as a timing may show before then that less evidence will do."""
        return self._measure("float", self.float_file, self._time_here(self.float_file), None)

    @property
    def _candidates(self) -> list[Candidate]:
        return [entry.candidate for entry in (self._reference, *self._tried)]

    def decide(self, forced: Precision | None) -> Selection:
        if forced:
            chosen, reason = self._reach(forced) or self._refuse(forced), "asked for"
            self._time_on_device([chosen])
            if chosen.candidate.outcome == "unbuildable":
                raise BuildFailed(f"The device cannot build {forced}, so no bundle was written. Use --precision auto.")
        elif self.device_timer:
            chosen, reason = self._fastest_on_device(), "fastest on the device within the limit"
        # Only the profile's own kind of machine may choose by timing: a laptop never chooses for a phone.
        elif hardware_kind() in self.profile.hardware:
            chosen, reason = self._reach("int8", timed=True) or self._reference, "fastest within the limit"
        else:
            chosen, reason = self._first_of(self.profile.prefer), f"what the {self.profile.name} profile prefers"
        reference = self._reference
        if chosen is reference and not forced and self._tried:
            reason = "nothing smaller is worth it"
        reference.candidate.verdict = reference.candidate.verdict or "the reference"
        if not chosen.candidate.conclusive:
            reason += ", on thin evidence"
            log.warning(
                "%d photos are too few to prove that %s loses at most %g points. It may lose up to %.1f. "
                "Train with more validation photos, or export with --precision fp32.",
                self.evidence.photo.max() + 1,
                chosen.candidate.precision,
                self.max_drop,
                chosen.candidate.accuracy.drop + chosen.candidate.accuracy.drop_ci95,
            )
        chosen.candidate.conclude("chosen", f"chosen: {reason}")
        return Selection(
            chosen.candidate, chosen.file, self._candidates, self._sensitivity, chosen.outputs, reference.outputs
        )

    def _first_of(self, precisions: list[Precision]) -> _Entry:
        return next(filter(None, map(self._reach, precisions)), None) or self._reference

    def _fastest_on_device(self) -> _Entry:
        floating = self._first_of([precision for precision in self.profile.prefer if precision != "int8"])
        integer = None
        try:
            integer = self._reach("int8")
        except BuildFailed as failure:  # this machine has the engine too
            log.warning("INT8 is left out. %s", failure)
        self._time_on_device([floating, *filter(None, [integer])])
        if integer is None or integer.candidate.outcome == "unbuildable":
            return floating
        wins = (integer.candidate.speedup or 0) >= _WORTHWHILE_SPEEDUP
        winner, loser = (integer, floating) if wins else (floating, integer)
        loser.candidate.conclude("slower", "slower on the device" if wins else "no faster than float on the device")
        return winner

    def _time_on_device(self, entries: list[_Entry]) -> None:
        timings = self.device_timer([entry.file for entry in entries]) if self.device_timer else []
        for (candidate, _, _), timing in zip(entries, timings, strict=False):
            if timing is None:
                candidate.conclude("unbuildable", "the device's engine cannot build it")
                continue
            candidate.p50_ms, candidate.timed_on = timing
            candidate.speedup = round((entries[0].candidate.p50_ms or 0) / timing[0], 2)

    def _reach(self, precision: Precision, timed: bool = False) -> _Entry | None:
        """The most accurate of the acceptable candidates of this precision."""
        if precision == "fp32":
            return self._reference
        first = len(self._tried)
        if precision == "fp16" or self.rounding == "nothing":
            method = "half" if precision == "fp16" else "8-bit weights, half activations"
            file = self.write(self.graph.to_onnx(), precision)
            self._try(method, file, self._time_here(file))
        else:
            judge, rounds_outputs = partial(self._judge_rung, timed), self.rounding == "inputs and outputs"
            self._sensitivity = climb(self.graph, self.profile, rounds_outputs, self.photos, judge)
        has_halves = precision == "fp16" or self.rounding == "nothing" or self.halves_floats
        if has_halves and self._peak > SAFE_PEAK:
            for entry in self._tried[first:]:
                entry.candidate.conclude("overflows", f"values reach {self._peak:.3g}, too near FP16's limit of 65504")
        passed = [entry for entry in self._tried[first:] if entry.candidate.outcome == "acceptable"]
        passed.sort(key=lambda entry: entry.candidate.accuracy.drop)
        for entry in passed[1:]:
            entry.candidate.verdict = "within the limit, but less accurate"
        return passed[0] if passed else None

    def _judge_rung(self, timed: bool, method: str, model: Int8Model) -> Verdict:
        graph = model.with_rounded_weights() if self.profile.integer_only else to_qdq(model, self.photos.calibration)
        file = self.write(graph, "int8")
        timing = self._time_here(file)
        is_slow = timed and (timing.speedup or 0) < _WORTHWHILE_SPEEDUP
        if is_slow and not self._tried:  # float will ship, so there is no small loss to measure
            self.evidence = self.evidence.without_copies()
        candidate = self._try(method, file, timing)
        if is_slow:
            candidate.conclude("slower", "no faster than float here")  # and no higher rung is faster than this one
            return "stop"
        if candidate.outcome != "acceptable":
            return "climb"
        return "stop" if candidate.conclusive or candidate.accuracy.drop <= self.max_drop / 2 else "close call"

    def _time_here(self, file: ConvertedModel) -> _Timing:
        if self.device_timer:
            return _Timing()
        rivals = [file] if file is self.float_file else [self.float_file, file]
        times = race([rival.open_runner(1) for rival in rivals], self.evidence.views[:1], _TIMING_SECONDS)
        return _Timing(times[-1], round(times[0] / times[-1], 2))

    def _try(self, method: str, file: ConvertedModel, timing: _Timing) -> Candidate:
        self._tried.append(self._measure(method, file, timing, self._reference.outputs))
        return self._tried[-1].candidate

    def _measure(self, method: str, file: ConvertedModel, timing: _Timing, reference: Outputs | None) -> _Entry:
        runner = file.open_runner()
        outputs = self.evidence.runner(runner).run_all(self.evidence.views)
        accuracy = self.evidence.compare(outputs, reference or outputs)
        accuracy = accuracy if reference else replace(accuracy, drop_ci95=0.0)  # the reference loses nothing
        candidate = Candidate(
            precision=file.model.precision,
            method=method,
            size_mb=round(sum(file.stat().st_size for file in file.files) / 1e6, 2),
            accuracy=accuracy,
            p50_ms=timing.p50_ms,
            speedup=timing.speedup,
            engine=runner.engine,
            stands_in_for=runner.stands_in_for,
        )
        candidate.conclusive = not reference or accuracy.is_conclusive(self.max_drop)
        if not accuracy.within(self.max_drop):
            verb = "loses" if candidate.conclusive else "may lose"
            in_all, in_one = (
                f"{verb} more than {self.max_drop:g} points",
                f"costs one class {accuracy.class_drop:.0f} points of recall",
            )
            candidate.conclude("inaccurate", in_all if accuracy.drop > self.max_drop else in_one)
        log.info(
            "%s, %s: validation %.1f%%, drop %.2f points", candidate.precision, method, accuracy.val_top1, accuracy.drop
        )
        return _Entry(candidate, file, outputs)

    def _refuse(self, forced: Precision) -> NoReturn:
        candidates = self._candidates
        best = min(candidates[1:], key=lambda candidate: candidate.accuracy.limit_needed)
        if best.outcome == "overflows":
            raise TooInaccurate(
                f"{forced} is unsafe: {best.verdict}. No bundle was written. Use --precision fp32.", candidates
            )
        closest = math.ceil(round(best.accuracy.limit_needed * 10, 6)) / 10
        message = f"{forced} loses {best.accuracy.drop:g} points at best, over the limit of {self.max_drop:g}."
        message = message if best.accuracy.drop > self.max_drop else f"At best, {forced} {best.verdict}."
        other_way = "train with --recipe fast" if self.profile.integer_only else "use --precision auto"
        raise TooInaccurate(
            f"{message} No bundle was written. Accept it with --max-drop {closest:g}, or {other_way}.", candidates
        )
