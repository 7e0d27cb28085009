"""Fitting the probability from which a class is answered."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit
from scipy.stats import binom, t

from edgekit.evaluation.statistics import bounds95
from edgekit.runtime.arrays import Flags, Floats

_CONFIDENCE = 0.95
_TINY = 1e-7
_FALSE_ALARMS_WORTH_A_GUESS = 0.025
_CANDIDATES = np.linspace(0.02, 0.98, 49)
_PHOTOS_TO_TRUST_A_CLASS = 30  # with so many, a class's own threshold counts as much as the common one


@dataclass(frozen=True)
class RecallOutcome:
    """What a recall goal came to on the validation photos. Shares are in percent, with their 95% bounds."""

    name: str
    goal: float
    threshold: float
    count: int  # photos of the class
    recall: float
    recall_bounds: tuple[float, float]
    others: int  # photos of other classes
    false_alarms: float  # the share of those that get this class
    false_alarm_bounds: tuple[float, float]
    proven: bool
    photos_needed: int  # the fewest of the class that could prove the goal

    @classmethod
    def measured(cls, name: str, goal: float, threshold: float, truth: Flags, answered: Flags) -> "RecallOutcome":
        count, others, found = int(truth.sum()), int((~truth).sum()), int((truth & answered).sum())
        recall, false_alarms = 100 * found / count, 100 * int((~truth & answered).sum()) / others
        return cls(
            name=name,
            goal=goal,
            threshold=threshold,
            count=count,
            recall=round(recall, 2),
            recall_bounds=bounds95(recall, count),
            others=others,
            false_alarms=round(false_alarms, 2),
            false_alarm_bounds=bounds95(false_alarms, others),
            proven=count - found <= _misses_allowed(count, goal),
            photos_needed=math.ceil(math.log(1 - _CONFIDENCE) / math.log(goal / 100)),
        )


def threshold_for_recall(probabilities: Floats, truth: Flags, goal: float) -> float:
    """The threshold that finds `goal` percent of new photos of a class, given its probability in validation photos.

    With enough photos that holds with 95% confidence. With fewer, it lies below all of them: as far as a normal
    distribution of their log-odds asks, but at most half way down to the other classes' photos.
    """
    scores = logit(probabilities.astype(float).clip(_TINY, 1 - _TINY))
    own, others = np.sort(scores[truth]), scores[~truth]
    misses = _misses_allowed(len(own), goal)
    lowest = own[max(misses, 0)]
    if misses >= 0:  # half way down to the next other photo, which costs no false alarm
        threshold = (lowest + max(others[others < lowest], default=lowest)) / 2
    else:
        highest = min(lowest, 0)  # from there on, the class is answered anyway
        above_others = min(-_lower_bound(-others, _FALSE_ALARMS_WORTH_A_GUESS), highest)
        threshold = min(highest, max(_lower_bound(own, 1 - goal / 100), (above_others + highest) / 2))
    return float(expit(threshold)) * (1 - 1e-6)  # so that rounding loses no photo that lies on it


def thresholds_for_f1(probabilities: Floats, truth: Flags) -> list[float]:
    """For each class of a multi-label model. One with few photos stays near the threshold that suits all classes."""
    hits = np.stack([((probabilities >= each) & truth).sum(0) for each in _CANDIDATES])
    sizes = np.stack([(probabilities >= each).sum(0) for each in _CANDIDATES]) + truth.sum(0)
    common = _best(hits.sum(1) / np.maximum(sizes.sum(1), 1))
    own = np.array([_best(scores) for scores in (hits / np.maximum(sizes, 1)).T])
    trust = truth.sum(0) / (truth.sum(0) + _PHOTOS_TO_TRUST_A_CLASS)
    return [round(float(threshold), 4) for threshold in common + trust * (own - common)]


def _best(scores: Floats) -> float:
    return float(np.median(_CANDIDATES[scores == scores.max()]))


def _misses_allowed(count: int, goal: float) -> int:
    """The most that still prove the goal; -1 if even finding all would not."""
    return int((binom.cdf(np.arange(count + 1), count, 1 - goal / 100) <= 1 - _CONFIDENCE).sum()) - 1


def _lower_bound(values: Floats, share: float) -> float:
    """What that share of new values is expected to fall below, if they are normally distributed."""
    if len(values) < 2:
        return -math.inf
    return float(values.mean() + t.ppf(share, len(values) - 1) * values.std(ddof=1) * math.sqrt(1 + 1 / len(values)))
