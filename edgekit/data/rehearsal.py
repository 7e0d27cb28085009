"""Which photos a continued run trains on."""

from dataclasses import replace

import numpy as np

from edgekit.data.dataset import TrainingData
from edgekit.data.sides import Sides
from edgekit.data.splits import balanced_sample
from edgekit.runtime.logs import log

_FEWEST_EACH = 5


def focused(data: TrainingData, learned: Sides, share: float) -> TrainingData:
    """All photos that are new or have a new label, and that `share` of the others, spread evenly over the classes."""
    trained, _ = learned.of([data.digests[row] for row in data.train], data.paths(data.train))
    is_relabelled = np.array(
        [learned.train.get(data.digests[row], "") not in ("", data.label_of(row)) for row in data.train]
    )
    known = data.train[trained & ~is_relabelled]
    count = max(round(share * len(known)), _FEWEST_EACH * len(np.unique(data.labels[known])))
    rehearsed = balanced_sample(known, data.labels, count) if len(known) else known
    log.info(
        "%d training photos are new, %d have a new label, and %d of the %d others are rehearsed",
        *((~trained).sum(), is_relabelled.sum(), len(rehearsed), len(known)),
    )
    return replace(data, focus=np.union1d(np.setdiff1d(data.train, known), rehearsed))
