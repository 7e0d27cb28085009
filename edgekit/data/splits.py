"""Choosing photos by class: the validation part, and balanced samples."""

from collections import Counter

import numpy as np

from edgekit.runtime.arrays import Indices


def hold_out(labels: Indices, fraction: float, seed: int, groups: Indices | None = None) -> tuple[Indices, Indices]:
    """Positions for training and for validation. A class gives at least one photo, but never its last.

    The photos of a group stay together. A group that spans classes, or is most of one, trains.
    """
    random = np.random.default_rng(seed)
    groups = np.arange(len(labels)) if groups is None else groups
    sizes, held = np.bincount(groups), np.zeros(groups.max() + 1, bool)
    for members in by_class(labels):
        wanted = min(max(round(len(members) * fraction), 1), len(members) - 1)
        drawn, taken = Counter(groups[random.permutation(members)].tolist()), 0
        own = [group for group, size in drawn.items() if size == sizes[group]]
        for group in own:
            if taken + sizes[group] <= wanted:
                held[group], taken = True, taken + sizes[group]
        if own and not taken:  # every group is larger than what is wanted
            smallest = min(own, key=sizes.__getitem__)
            held[smallest] = 2 * sizes[smallest] <= len(members)
    return np.flatnonzero(~held[groups]), np.flatnonzero(held[groups])


def with_rare_repeated(rows: Indices, labels: Indices) -> Indices:
    """`rows`, in which a class eight or more times rarer than the largest counts several times: seven at 100 to 1."""
    counts = np.bincount(labels[rows])
    return rows.repeat(np.maximum(np.sqrt(counts.max() / (2 * counts[labels[rows]])).astype(int), 1))


def balanced_sample(rows: Indices, labels: Indices, most: int, seed: int = 0) -> Indices:
    return rows[balanced_order(labels[rows], seed)[:most]]


def balanced_order(labels: Indices, seed: int) -> Indices:
    """All positions, ordered so that every prefix is as even across classes as it can be."""
    random = np.random.default_rng(seed)
    turn = np.empty(len(labels))
    for members in by_class(labels):
        turn[members] = random.permutation(len(members)) + random.random(len(members))
    return np.argsort(turn)


def by_class(labels: Indices) -> list[Indices]:
    """The positions of each class that occurs, in the order of the labels' values."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
