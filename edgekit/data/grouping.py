"""Groups of photos. A grouping gives each photo a number that it shares with the others of its group."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edgekit.runtime.arrays import Indices


def chained(groups: Indices) -> Indices:
    """The fewest pairs that connect each group, [2, pairs]."""
    order = np.argsort(groups, kind="stable")
    pairs: Indices = np.stack([order[:-1], order[1:]])[:, np.diff(groups[order]) == 0]
    return pairs


def connected(pairs: list[Indices], count: int) -> Indices:
    first, second = np.concatenate([np.zeros((2, 0), np.int64), *pairs], 1)
    groups: Indices = connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), False)[1]
    return groups


def joined(*groupings: Indices) -> Indices:
    """The smallest groups that keep every given group whole."""
    return connected([chained(groups) for groups in groupings], len(groupings[0]))


def named_groups(names: Sequence[Iterable[str]]) -> Indices:
    """Photos that share any name are one group."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(name, row), row) for row, own in enumerate(names) for name in own]
    return connected([np.array(pairs, np.int64).reshape(-1, 2).T], len(names))
