"""Several labels for each photo, as arrays."""

import numpy as np

from edgekit.runtime.arrays import Indices
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import LabelledPhoto

_MOST_CELLS = 500_000_000


def label_matrix(photos: list[LabelledPhoto], classes: list[str]) -> Indices:
    """0 or 1, [photos, classes], in one byte each."""
    if len(photos) * len(classes) > _MOST_CELLS:
        raise EdgekitError(f"With several labels a photo, photos times classes may be {_MOST_CELLS:,} at most.")
    index = {name: position for position, name in enumerate(classes)}
    matrix: Indices = np.zeros((len(photos), len(classes)), np.int8)
    for row, photo in enumerate(photos):
        matrix[row, [index[name] for name in photo.names]] = 1
    return matrix


def rarest_classes(matrix: Indices) -> Indices:
    """Splitting by each photo's rarest class puts rare classes on both sides. One without any gets the commonest."""
    order = np.argsort(matrix.sum(0), kind="stable")
    rarest: Indices = np.where(matrix.any(1), order[matrix[:, order].argmax(1)], order[-1])
    return rarest


def label_lists(labels: Indices) -> list[list[int]]:
    """Each photo's classes, from one class for each or from a matrix."""
    return [np.flatnonzero(row == 1).tolist() for row in labels] if labels.ndim == 2 else labels[:, None].tolist()
