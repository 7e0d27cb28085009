"""Setting validation photos aside, without letting training see them in another form."""

import numpy as np

from edgekit.data.bursts import SHORT_BURST, burst_groups
from edgekit.data.copies import Copies
from edgekit.data.dataset import TrainingData
from edgekit.data.grouping import joined
from edgekit.data.splits import hold_out
from edgekit.runtime.arrays import Flags, Indices
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import some_of


def split_off(
    data: TrainingData, specimens: Indices, copies: Copies | None, fraction: float, seed: int
) -> tuple[Indices, Indices, list[str]]:
    """Rows for training, rows for validation, and remarks. `specimens` and `copies` group all rows of the data.

    Specimens and identical files always stay whole. So do copies and bursts, unless too few photos could validate.
    """
    labels, remarks = data.labels[data.train], []
    firm = joined(specimens, copies.identical)[data.train] if copies else specimens[data.train]
    wanted = _per_class(labels, hold_out(labels, fraction, seed)[1])
    groups = firm
    if copies:
        groups = joined(firm, copies.alike[data.train], burst_groups(data.thumbnails[data.train], labels))
        starved = 2 * _per_class(labels, hold_out(labels, fraction, seed, groups)[1]) < wanted
        if 2 * starved.sum() < len(starved):  # a few small classes that are one burst can go without
            starved &= np.bincount(labels) > SHORT_BURST
        if starved.any():
            groups = joined(firm, np.where(starved[labels], groups.max() + 1 + np.arange(len(labels)), groups))
            remarks.append(
                f"Most photos of {_names(data, starved)} show one scene, as from a fixed camera. Validation shares "
                "that scene with training, so it says nothing about other scenes. A val/ folder would."
            )
    kept, held = hold_out(labels, fraction, seed, groups, data.earlier_sides(data.train))
    if (untrained := (_per_class(labels, kept) == 0) & (np.bincount(labels) > 0)).any():
        raise EdgekitError(f"All photos of {_names(data, untrained)} validated the earlier run. Add some to train on.")
    if not len(held) and data.earlier.train:
        raise EdgekitError(f"The earlier run trained on the photos of {data.root}, so none can validate. Add a val/.")
    if not len(held):
        raise EdgekitError(
            f"{data.root} has one photo or one specimen a class, copies aside, which leaves none to validate on. "
            "Add more."
        )
    if 2 * len(held) < wanted.sum():
        remarks.append(
            f"Only {len(held)} of {len(labels)} photos can validate, as the others are copies or share a specimen. "
            "Accuracy is therefore uncertain. Add a val/ folder."
        )
    counts = data.targets[data.train[held]].sum(0) if data.is_multilabel else _per_class(labels, held)
    if (unmeasured := counts == 0).any():
        remarks.append(f"No photo can be spared to validate {_names(data, unmeasured)}.")
    return data.train[kept], data.train[held], remarks


def _per_class(labels: Indices, rows: Indices) -> Indices:
    return np.bincount(labels[rows], minlength=labels.max() + 1)


def _names(data: TrainingData, chosen: Flags) -> str:
    return some_of([data.classes[label] for label in np.flatnonzero(chosen)])
