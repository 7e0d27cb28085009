"""Fitting the rule for `unknown`, on genuine photos alone."""

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Scorer
from edgekit.runtime.scoring.unknown import Familiarity, UnknownRule, familiarity_terms

UNKNOWN_RATE = 5.0  # percent
# The terms count equally, in standard deviations. The cosine and the length make up a Mahalanobis distance.
_WEIGHTS = np.array([0, 1, 0, 1, -1])
_LEAST_DEVIATIONS = np.array([1, 0.05, 1, 0.5, 0.05])  # for validation photos that are all alike
# Training never drew an enrolled class together, so less is asked of its cosine: shares of what a trained one reaches.
_ASKED_OF_ENROLLED, _ALLOWANCE = 2 / 3, 1 / 3
_NEVER = -1e30


def fit_unknown(val: Outputs, scorer: Scorer, rate: float = UNKNOWN_RATE) -> UnknownRule:
    """`val` has the final probabilities, of photos that made no prototype. About `rate` percent will be flagged."""
    terms, support = familiarity_terms(val, scorer), scorer.support
    confidences, scores = terms.T[:2]
    if support.settings.trained:
        weights = _WEIGHTS / np.maximum(terms.std(0), _LEAST_DEVIATIONS)
        reached = threshold_for(scores, rate)
        enrolled, allowance = _ASKED_OF_ENROLLED * reached, _ALLOWANCE * max(reached, 0)
        familiarity = Familiarity(weights.tolist(), threshold_for(terms @ weights, rate), enrolled, allowance)
    else:
        allowance = support.settings.shot_bonus / support.settings.scale
        enrolled = threshold_for(scores + allowance / support.counts[TOP_CLASS.decide(val.probabilities)], rate)
        familiarity = Familiarity([0.0, 1.0, 0.0, 0.0, 0.0], enrolled, enrolled, allowance)
    return UnknownRule(max(threshold_for(confidences, rate), 0.0), familiarity, rate)


def threshold_for(values: Floats, rate: float) -> float:
    """The value that `rate` percent of new ones are expected to fall below."""
    if not rate:
        return _NEVER
    rank = min(int(rate / 100 * (len(values) + 1)), len(values))
    # With few values, even the least lies above that share.
    return float(np.sort(values)[rank - 1] if rank else values.min() - max(values.std(), 0.1 * abs(values.min())))
