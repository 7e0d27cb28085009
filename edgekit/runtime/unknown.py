"""When an answer is `unknown`. docs/unknown.md has the formula."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Floats, Outputs
from .documents import finite
from .support import Scorer, Support, dots, unit


def familiarity_terms(outputs: Outputs, scorer: Scorer) -> Floats:
    """[photos, 3]: the confidence, the score of the best class's prototype, and the likeness to the average photo."""
    centre, best = scorer.support.centre, outputs.probabilities.argmax(1)
    blandness = np.zeros(len(best)) if centre is None else dots(unit(outputs.embedding), unit(centre[None]))[:, 0]
    return np.stack([outputs.probabilities.max(1), scorer.scores_of(outputs.embedding, best), blandness], 1)


@dataclass(frozen=True)
class Familiarity:
    weights: list[float]  # of the terms
    threshold: float
    enrolled_threshold: float  # for the prototype's score alone
    allowance: float  # lowers that, over the class's photo count

    def thresholds(self, support: Support) -> Floats:
        """For each class."""
        enrolled = self.enrolled_threshold - self.allowance / support.counts[support.trained :]
        return np.concatenate([np.full(support.trained, self.threshold), enrolled])

    def margins(self, outputs: Outputs, scorer: Scorer) -> Floats:
        terms, best = familiarity_terms(outputs, scorer), outputs.probabilities.argmax(1)
        familiarity = np.where(best < scorer.support.trained, terms @ self.weights, terms[:, 1])
        margins: Floats = familiarity - self.thresholds(scorer.support)[best]
        return margins


@dataclass(frozen=True)
class UnknownRule:
    threshold: float  # of the confidence: for a bare engine, and for format 1, which has no `familiarity`
    familiarity: Familiarity | None = None

    @classmethod
    def read(cls, stored: dict[str, Any]) -> UnknownRule:
        if not stored.get("familiarity"):
            return cls(finite(stored["threshold"]))
        numbers = dict(stored["familiarity"])
        confidence, score, blandness = map(finite, numbers.pop("weights"))
        rest = {name: finite(value) for name, value in numbers.items()}
        return cls(finite(stored["threshold"]), Familiarity([confidence, score, blandness], **rest))

    def margins(self, outputs: Outputs, scorer: Scorer | None) -> Floats:
        """A photo is unknown below 0."""
        if self.familiarity is not None and scorer is not None:
            return self.familiarity.margins(outputs, scorer)
        margins: Floats = outputs.probabilities.max(1) - self.threshold
        return margins
