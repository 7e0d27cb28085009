"""Choosing photos by class: the validation part, and balanced samples."""

import numpy as np

from edgekit.runtime.arrays import Indices


def hold_out(labels: Indices, fraction: float, seed: int) -> tuple[Indices, Indices]:
    """Positions for training and for validation. A class gives at least one photo, but never its last."""
    random = np.random.default_rng(seed)
    held = np.zeros(len(labels), bool)
    for members in by_class(labels):
        count = min(max(round(len(members) * fraction), 1), len(members) - 1)
        held[random.permutation(members)[:count]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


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
