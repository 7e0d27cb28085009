"""When an answer is `unknown`. docs/reference/formulas.md has the formula."""

from __future__ import annotations

from dataclasses import dataclass
from typing import List, Optional

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Scorer, Support, dots, lengths, unit

_LEAST_PROBABILITY = 1e-6  # smaller ones are lost in FP16


def familiarity_terms(outputs: Outputs, scorer: Scorer, with_likeness: bool = False) -> Floats:
    """[photos, 5]. The first and the third count only in runs and bundles of format 2.

    The confidence; the score of the best class's prototype; the likeness to the average photo; the lead of the best
    logit over the mean one; and the logarithm of the whitened embedding's length.
    """
    support, probabilities, best = scorer.support, outputs.probabilities, TOP_CLASS.decide(outputs.probabilities)
    terms, rows = np.zeros((len(best), 5)), support.whitened(outputs.embedding)
    terms[:, 0], terms[:, 1] = probabilities.max(1), scorer.scores_of(rows, best)
    if support.centre is not None and support.settings.trained:
        logits = np.log(probabilities[:, : support.settings.trained] + _LEAST_PROBABILITY)
        if with_likeness:
            terms[:, 2] = dots(unit(outputs.embedding), unit(support.centre[None]))[:, 0]
        terms[:, 3] = logits.max(1) - logits.sum(1) / logits.shape[1]
        terms[:, 4] = np.log(lengths(rows))
    return terms


@dataclass(frozen=True)
class Familiarity:
    weights: List[float]  # of the terms
    threshold: float
    enrolled_threshold: float  # for the prototype's score alone
    allowance: float  # lowers that, over the class's photo count

    def __post_init__(self) -> None:
        if len(self.weights) not in (3, 5):
            raise ValueError("`unknown` needs a weight for each term")

    def thresholds(self, support: Support) -> Floats:
        """For each class."""
        enrolled = self.enrolled_threshold - self.allowance / support.counts[support.settings.trained :]
        return np.concatenate([np.full(support.settings.trained, self.threshold), enrolled])

    def margins(self, outputs: Outputs, scorer: Scorer) -> Floats:
        support, terms = scorer.support, familiarity_terms(outputs, scorer, with_likeness=bool(self.weights[2]))
        margins: Floats = terms[:, : len(self.weights)] @ self.weights - self.threshold
        if support.settings.trained == len(support.counts):  # nothing is enrolled
            return margins
        best = TOP_CLASS.decide(outputs.probabilities)
        return np.where(best < support.settings.trained, margins, terms[:, 1] - self.thresholds(support)[best])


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
