"""Fitting the rule for `unknown`, on genuine photos alone."""

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Scorer
from edgekit.runtime.scoring.unknown import Familiarity, UnknownRule, familiarity_terms

UNKNOWN_RATE = 5.0  # percent
# In standard deviations of each term. The last is small, as it helps only a student that kept its pretrained features.
_WEIGHTS = np.array([0.2, 1, 0.25])
_LEAST_DEVIATIONS = np.array([0.1, 0.05, 0.01])
# Training never drew an enrolled class together, so less is asked of its cosine: this at most, less the allowance.
_MOST_ASKED, _ALLOWANCE = 0.3, 0.15
_NEVER = -1e30


def fit_unknown(val: Outputs, scorer: Scorer, rate: float = UNKNOWN_RATE) -> UnknownRule:
    """`val` has the final probabilities, of photos that made no prototype. About `rate` percent will be flagged."""
    terms, support = familiarity_terms(val, scorer), scorer.support
    confidences, scores, _ = terms.T
    if support.settings.trained:
        weights = _WEIGHTS / np.maximum(terms.std(0), _LEAST_DEVIATIONS)
        enrolled = min(threshold_for(scores, rate), _MOST_ASKED)
        familiarity = Familiarity(weights.tolist(), threshold_for(terms @ weights, rate), enrolled, _ALLOWANCE)
    else:
        allowance = support.settings.shot_bonus / support.settings.scale
        enrolled = threshold_for(scores + allowance / support.counts[TOP_CLASS.decide(val.probabilities)], rate)
        familiarity = Familiarity([0.0, 1.0, 0.0], enrolled, enrolled, allowance)
    return UnknownRule(max(threshold_for(confidences, rate), 0.0), familiarity, rate)


def threshold_for(values: Floats, rate: float) -> float:
    """The value that `rate` percent of new ones are expected to fall below."""
    if not rate:
        return _NEVER
    rank = min(int(rate / 100 * (len(values) + 1)), len(values))
    # With few values, even the least lies above that share.
    return float(np.sort(values)[rank - 1] if rank else values.min() - max(values.std(), 0.1 * abs(values.min())))
