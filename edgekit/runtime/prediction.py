"""The answer for one photo."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Sequence

import numpy as np

from edgekit.runtime.arrays import Floats


class Ranked(NamedTuple):
    label: str
    confidence: float


@dataclass(frozen=True, eq=False)
class Prediction:
    """The answer for one photo or, with `error` set, why there is none."""

    path: str | None = None
    label: str | None = None
    confidence: float = 0.0
    unknown: bool = False
    error: str | None = None
    probabilities: Floats | None = None  # in the order of `Predictor.classes`
    embedding: Floats | None = None
    margin: float = 0.0  # how far above the threshold for `unknown`
    explanation: str | None = None  # the heat map's file, if one was asked for
    labels: list[str] | None = None  # of a multi-label model: all that the photo gets, the likeliest first
    top: list[Ranked] | None = None  # the likeliest classes, if they were asked for
    frame: int | None = None  # in a video, from 0
    time: float | None = None  # in seconds from the video's first frame

    def with_top(self, count: int, classes: Sequence[str]) -> Prediction:
        if self.probabilities is None:
            return self
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return replace(self, top=[Ranked(classes[label], float(self.probabilities[label])) for label in order])

    def to_json(self) -> dict[str, Any]:
        place = (
            {"path": self.path} if self.frame is None else {"path": self.path, "frame": self.frame, "time": self.time}
        )
        if self.error is not None:
            return {**place, "error": self.error}
        top = [{"label": label, "confidence": round(confidence, 6)} for label, confidence in self.top or []]
        optional = {"labels": self.labels, "top": top or None, "explanation": self.explanation}
        answer = {**place, "label": self.label, "confidence": round(self.confidence, 6), "unknown": self.unknown}
        return {**answer, **{key: value for key, value in optional.items() if value is not None}}
