"""Copies and burst shots, found from thumbnails. A group is a number that all its photos share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.scoring.support import unit

# In grey levels: what resizing and saving again may change, of a sixteenth of the photo, of a thumbnail's average
# pixel, and of its worst one. A small defect on an otherwise equal part changes more.
_COARSE_CHANGE, _MEAN_CHANGE, _WORST_CHANGE = 6, 4, 32
_SHARE_OF_CONTRAST = 0.15  # faint pictures, such as of cloth or print, all lie within those limits
_NEIGHBOURS = 6
# Of 8 by 8 colours. They follow a camera that moved by 4%, 2% and 1% of the frame.
_CORRELATIONS = (0.8, 0.93, 0.98)
_SHORT_BURST, _LONG_BURSTS_CORRELATION, _MOST_OF_A_CLASS = 10, 0.9, 0.75
_BLOCK = 1024  # bursts are sought this far apart, at least, in the order of a class's file names


def copy_groups(thumbnails: Pixels) -> Indices:
    """The same picture, perhaps resized or saved again."""
    coarse, pairs = _cells(thumbnails, 4), []
    tree = KDTree(coarse)
    for start in range(0, len(coarse), _BLOCK):
        _, near = tree.query(coarse[start : start + _BLOCK], _NEIGHBOURS, p=np.inf, distance_upper_bound=_COARSE_CHANGE)
        rows, columns = np.nonzero(near < len(coarse))
        found = np.stack([start + rows, near[rows, columns]])
        found = found[:, found[0] != found[1]]
        pairs.append(found[:, _are_copies(thumbnails[found[0]], thumbnails[found[1]])])
    return _connected(pairs, len(coarse))


def burst_groups(thumbnails: Pixels, labels: Indices, copies: Indices) -> Indices:
    """`copies`, joined with the photos of their class that show the same scene, a little moved or otherwise lit."""
    return _connected([_chained(copies), *_burst_pairs(_scenes(thumbnails), labels)], len(labels))


def resembles_any(thumbnails: Pixels, others: Pixels) -> Indices:
    """The positions of those that could be burst shots of one of the others."""
    scenes, theirs = _scenes(thumbnails), _scenes(others)
    best = [(scenes[start : start + _BLOCK] @ theirs.T).max(1) for start in range(0, len(scenes), _BLOCK)]
    return np.flatnonzero(np.concatenate(best) >= _CORRELATIONS[1])


def _are_copies(first: Pixels, second: Pixels) -> Any:
    values = first.astype(np.float32)
    changes, contrast = np.abs(values - second), np.abs(values - values.mean((1, 2), keepdims=True)).mean((1, 2, 3))
    allowed = np.minimum(_SHARE_OF_CONTRAST * contrast + 0.5, _MEAN_CHANGE)
    return (changes.mean((1, 2, 3)) <= allowed) & (changes.max((1, 2, 3)) <= _WORST_CHANGE)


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
        if len(group) <= _SHORT_BURST or is_tight:
            yield group
        elif correlations[1:]:
            yield from (group[inner] for inner in _bursts(scenes[group], longest, correlations[1:]))


def _scenes(thumbnails: Pixels) -> Floats:
    cells = _cells(thumbnails, 8).reshape(len(thumbnails), -1, 3)
    return unit((cells - cells.mean(1, keepdims=True)).reshape(len(cells), -1))


def _cells(thumbnails: Pixels, grid: int) -> Floats:
    """Mean colours, [photos, grid * grid * 3]."""
    count, side = thumbnails.shape[:2]
    rows = thumbnails.reshape(count, grid, side // grid, -1).sum(2, np.uint16)
    sums = rows.reshape(count, grid, grid, side // grid, 3).sum(3, np.uint16)
    means: Floats = sums.reshape(count, -1) * np.float32((grid / side) ** 2)
    return means


def _chained(groups: Indices) -> Indices:
    """The fewest pairs that connect each group, [2, pairs]."""
    order = np.argsort(groups, kind="stable")
    pairs: Indices = np.stack([order[:-1], order[1:]])[:, np.diff(groups[order]) == 0]
    return pairs


def _connected(pairs: list[Indices], count: int) -> Indices:
    first, second = np.concatenate(pairs, 1)
    groups: Indices = connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), False)[1]
    return groups
