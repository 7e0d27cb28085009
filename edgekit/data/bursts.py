"""Burst shots, found from thumbnails. A group is a number that all its photos share."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edgekit.data.grouping import connected
from edgekit.data.pixels import mean_colours
from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.scoring.support import unit

# Of 8 by 8 colours. They follow a camera that moved by 4%, 2% and 1% of the frame.
_CORRELATIONS = (0.8, 0.93, 0.98)
SHORT_BURST, _LONG_BURSTS_CORRELATION, _MOST_OF_A_CLASS = 10, 0.9, 0.75
_BLOCK = 1024  # bursts are sought this far apart, at least, in the order of a class's file names


def burst_groups(thumbnails: Pixels, labels: Indices) -> Indices:
    """Photos of one class that show the same scene, a little moved or otherwise lit."""
    return connected([*_burst_pairs(coarse_colours(thumbnails), labels)], len(labels))


def resembles_any(thumbnails: Pixels, others: Pixels) -> Indices:
    """The positions of those that could be burst shots of one of the others."""
    scenes, theirs = coarse_colours(thumbnails), coarse_colours(others)
    best = [(scenes[start : start + _BLOCK] @ theirs.T).max(1) for start in range(0, len(scenes), _BLOCK)]
    return np.flatnonzero(np.concatenate(best) >= _CORRELATIONS[1])


def _burst_pairs(scenes: Floats, labels: Indices) -> Iterator[Indices]:
    for members in by_class(labels):
        for start in range(0, max(len(members) - _BLOCK, 1), _BLOCK):
            rows = members[start : start + 2 * _BLOCK]
            for burst in _bursts(scenes[rows], _MOST_OF_A_CLASS * len(rows), _CORRELATIONS):
                yield rows[np.stack([burst[:-1], burst[1:]])]


def _bursts(scenes: Floats, longest: float, correlations: tuple[float, ...]) -> Iterator[Indices]:
    """Aligned photos, as of digits or from a rig, link up into one large group, which is no burst.

    Left whole, it would leave only the class's oddest photos to validate on, so it is searched again more strictly.
    """
    alike = scenes @ scenes.T
    for group in by_class(connected_components(coo_array(alike >= correlations[0]), directed=False)[1]):
        is_tight = len(group) <= longest and alike[np.ix_(group, group)].mean() >= _LONG_BURSTS_CORRELATION
        if len(group) <= SHORT_BURST or is_tight:
            yield group
        elif correlations[1:]:
            yield from (group[inner] for inner in _bursts(scenes[group], longest, correlations[1:]))


def coarse_colours(thumbnails: Pixels) -> Floats:
    """Unit vectors whose products are the correlations of two photos' layouts."""
    cells = mean_colours(thumbnails, 8).reshape(len(thumbnails), -1, 3)
    return unit((cells - cells.mean(1, keepdims=True)).reshape(len(cells), -1))
