"""When an answer is `unknown`. docs/unknown.md has the formula."""

from __future__ import annotations

from dataclasses import dataclass
from typing import List, Optional

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Scorer, Support, dots, unit


def familiarity_terms(outputs: Outputs, scorer: Scorer) -> Floats:
    """[photos, 3]: the confidence, the score of the best class's prototype, and the likeness to the average photo."""
    centre, best = scorer.support.centre, TOP_CLASS.decide(outputs.probabilities)
    blandness = np.zeros(len(best)) if centre is None else dots(unit(outputs.embedding), unit(centre[None]))[:, 0]
    return np.stack([outputs.probabilities.max(1), scorer.scores_of(outputs.embedding, best), blandness], 1)


@dataclass(frozen=True)
class Familiarity:
    weights: List[float]  # of the terms
    threshold: float
    enrolled_threshold: float  # for the prototype's score alone
    allowance: float  # lowers that, over the class's photo count

    def __post_init__(self) -> None:
        if len(self.weights) != 3:
            raise ValueError("`unknown` needs three weights")

    def thresholds(self, support: Support) -> Floats:
        """For each class."""
        enrolled = self.enrolled_threshold - self.allowance / support.counts[support.settings.trained :]
        return np.concatenate([np.full(support.settings.trained, self.threshold), enrolled])

    def margins(self, outputs: Outputs, scorer: Scorer) -> Floats:
        terms, best = familiarity_terms(outputs, scorer), TOP_CLASS.decide(outputs.probabilities)
        familiarity = np.where(best < scorer.support.settings.trained, terms @ self.weights, terms[:, 1])
        margins: Floats = familiarity - self.thresholds(scorer.support)[best]
        return margins


@dataclass(frozen=True)
class UnknownRule:
    threshold: float  # of the confidence: for a bare engine, and for format 1, which has no `familiarity`
    familiarity: Optional[Familiarity] = None
    rate: float = 5.0  # the percentage of genuine photos that it was fitted to flag

    def margins(self, outputs: Outputs, scorer: Scorer | None) -> Floats:
        """A photo is unknown below 0."""
        if self.familiarity is not None and scorer is not None:
            return self.familiarity.margins(outputs, scorer)
        margins: Floats = outputs.probabilities.max(1) - self.threshold
        return margins
