"""Choosing photos by class: the validation part, and balanced samples."""

from collections import Counter

import numpy as np

from edgekit.runtime.arrays import Flags, Indices


def hold_out(
    labels: Indices, fraction: float, seed: int, groups: Indices | None = None, sides: tuple[Flags, Flags] | None = None
) -> tuple[Indices, Indices]:
    """Positions for training and for validation. A class gives at least one photo, but never its last.

    The photos of a group stay together. A group that is most of a class trains.
    `sides` marks the photos that must train and those that must validate. Their groups follow them.
    """
    random = np.random.default_rng(seed)
    groups = np.arange(len(labels)) if groups is None else groups
    must_train, must_validate = sides or (np.zeros(len(labels), bool),) * 2
    sizes, barred = np.bincount(groups), np.bincount(groups, must_train) > 0
    held = (np.bincount(groups, must_validate) > 0) & ~barred
    is_free = ~(barred | held)
    for members in by_class(labels):
        wanted = min(max(round(len(members) * fraction), 1), len(members) - 1)
        drawn = Counter(groups[random.permutation(members)].tolist())
        own = [group for group, size in drawn.items() if size == sizes[group] and is_free[group]]
        taken = int((held[groups[members]] | must_validate[members]).sum())
        for group in own:
            if taken + sizes[group] <= wanted:
                held[group], taken = True, taken + sizes[group]
        if own and not taken:  # every group is larger than what is wanted
            smallest = min(own, key=sizes.__getitem__)
            held[smallest] = 2 * sizes[smallest] <= len(members)
    _hold_spanning_groups(held, is_free, labels, groups, fraction, random)
    validates = held[groups] | must_validate
    return np.flatnonzero(~validates), np.flatnonzero(validates)


def _hold_spanning_groups(
    held: Flags, is_free: Flags, labels: Indices, groups: Indices, fraction: float, random: np.random.Generator
) -> None:
    """Adds groups that span classes, such as a patient's, while they bring the classes nearer to their shares."""
    sizes = np.bincount(labels)
    wanted, taken = np.maximum(sizes * fraction, 1), np.bincount(labels[held[groups]], minlength=len(sizes))
    spanning = np.flatnonzero(np.bincount(np.unique(np.stack([groups, labels]), axis=1)[0]) * is_free > 1)
    rows = np.flatnonzero(np.isin(groups, spanning))
    members = by_class(groups[rows])
    for position in random.permutation(len(spanning)):
        own = rows[members[position]]
        classes, counts = np.unique(labels[own], return_counts=True)
        before, after = taken[classes], taken[classes] + counts
        helps = np.abs(after / wanted[classes] - 1).sum() < np.abs(before / wanted[classes] - 1).sum()
        if (helps or not before.any()) and (2 * after <= sizes[classes]).all():
            held[groups[own[0]]], taken[classes] = True, after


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
