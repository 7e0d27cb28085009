"""Learning which part of their 16 bits the training photos fill."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from edgekit.runtime.arrays import Floats
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.inputs.depth import FULL_RANGE, Levels, deep_values, is_deep, may_be_deep
from edgekit.runtime.inputs.photos import opened
from edgekit.runtime.threads import in_order

_MOST_PHOTOS = 200
_STUCK_PIXELS = 5  # of a photo, at either end
_ODD_PHOTOS = 2  # percent, at either end


def learn_levels(paths: Sequence[str]) -> Levels:
    """`FULL_RANGE` if no photo has more than 8 bits a channel."""
    candidates = [path for path in paths if may_be_deep(path)]
    spread = np.random.default_rng(0).permutation(candidates).tolist()
    spans = list(islice(filter(None, in_order(_span, spread)), _MOST_PHOTOS))
    if not spans:
        return FULL_RANGE
    lows, highs = zip(*spans, strict=True)
    black = float(np.percentile(lows, _ODD_PHOTOS, method="lower"))
    white = float(np.percentile(highs, 100 - _ODD_PHOTOS, method="higher"))
    if black >= white:
        return FULL_RANGE
    # Exactly the full range would read as not learnt, and dark photos would then be refused.
    return Levels(black, white) if Levels(black, white) != FULL_RANGE else Levels(0.0, 65536.0)


def _span(path: str) -> tuple[float, float] | None:
    with suppress(PhotoError), opened(path) as image:
        if is_deep(image):
            ends = [_ends(strip[np.isfinite(strip)]) for strip in deep_values(image)]
            return min(low for low, _ in ends), max(high for _, high in ends)
    return None


def _ends(values: Floats) -> tuple[float, float]:
    skipped = min(_STUCK_PIXELS, len(values) // 1000)
    ordered = np.partition(values, [skipped, -1 - skipped])
    return float(ordered[skipped]), float(ordered[-1 - skipped])
