"""How far an accuracy can be trusted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import bdtrc

from edgekit.runtime.arrays import Floats

_Z, _SIGNIFICANCE = 1.96, 0.05


def interval95(share: float, count: int) -> float:
    """Half the width of the 95% Wilson interval, in points. It stays above 0 for a faultless score."""
    return 100 * _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)


def bounds95(percent: float, count: int) -> tuple[float, float]:
    """The 95% Wilson interval, in percent. Its centre lies nearer to 50 than the measured share does."""
    centre, half = (percent + 50 * _Z**2 / count) / (1 + _Z**2 / count), interval95(percent / 100, count)
    return round(max(centre - half, 0), 2), round(min(centre + half, 100), 2)


def with_bounds(percent: float, count: int) -> str:
    return "{:.1f}% ({:.1f} to {:.1f})".format(percent, *bounds95(percent, count))


def reliability(confidences: Floats, correct: Any, bins: int = 10) -> tuple[Floats, Floats, Floats]:
    """For each span of confidence that occurs: its share of the photos, their mean confidence, and their accuracy."""
    spans = np.minimum((confidences * bins).astype(int), bins - 1)
    counts, sure, right = (np.bincount(spans, weights, bins) for weights in (None, confidences, correct))
    used = counts > 0
    return counts[used] / len(spans), sure[used] / counts[used], right[used] / counts[used]


def calibration_error(confidences: Floats, correct: Any) -> float:
    """The expected gap between confidence and accuracy, in points."""
    shares, sure, right = reliability(confidences, correct)
    return round(100 * float(shares @ np.abs(sure - right)), 2)


def is_significant(wins: int, trials: int, chance: float, comparisons: int = 1) -> bool:
    """Whether so many wins are more than luck, when the best of several `comparisons` is looked at."""
    return bool(bdtrc(wins - 1, trials, chance) < _SIGNIFICANCE / comparisons)
