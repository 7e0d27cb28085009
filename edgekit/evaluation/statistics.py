"""How far an accuracy can be trusted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from edgekit.runtime.arrays import Floats


def interval95(share: float, count: int) -> float:
    """Half the width of the 95% Wilson interval, in points. It stays above 0 for a faultless score."""
    z = 1.96
    return 100 * z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)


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
