"""Fitting how enrolled classes compete with a classifier's own. Each of its classes plays an enrolled one in turn."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import expit

from edgekit.runtime.arrays import Floats, Indices, Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.forecast import Drift, leaning
from edgekit.runtime.scoring.support import Support, SupportSettings, unit

_MOST_PHOTOS, _MOST_CLASSES = 1000, 100
_TYPICAL, _RANK = 48, 32
# As shares of the scale. With the likeness at least as large as the pull, a copy of a class cannot take its photos.
_PULLS, _EXTRA_LIKENESS = (0.15, 0.3, 0.45), (0, 0.15)
_HANDICAPS = np.arange(-6, 6, 0.25)
# A trained class flatters the part of a new one. Training drew it together, and drew its neighbours' photos to it.
_WEIGHT_OF_A_MISS, _SHARE_OF_THE_LEAN = 4, 0.4


def fit_enrolment(support: Support, val: Outputs, labels: Indices) -> Support:
    """Adds the numbers of the scoring formula, and the statistics for the forecast."""
    step = 1 + len(labels) // _MOST_PHOTOS
    rows, probabilities, labels = support.project(val.embedding[::step]), val.probabilities[::step], labels[::step]
    prototypes, right = unit(support.prototypes), TOP_CLASS.is_right(probabilities, labels)
    played = np.unique(labels)[:: 1 + len(prototypes) // _MOST_CLASSES]
    settings = _competition(support.settings, rows, probabilities, labels, prototypes, played)
    kept = right if right.any() else ~right
    own = (rows * prototypes[labels]).sum(1)[kept]
    residuals = unit(rows[kept] - own[:, None] * prototypes[labels[kept]])
    _, sizes, directions = np.linalg.svd(residuals / np.sqrt(len(own)), full_matrices=False)
    rank = min(_RANK, len(own) // 4)  # far fewer than the photos, so that no direction is one photo's
    spread, noise = sizes[:rank, None] * directions[:rank], float((sizes[rank:] ** 2).sum()) / rows.shape[1]
    lean, along = leaning(prototypes[labels[kept]] @ prototypes[played].T), residuals @ prototypes[played].T
    shift = max(_slope(lean, along), 0)
    excess = (along - shift * lean) ** 2 - ((prototypes[played] @ spread.T) ** 2).sum(1) - noise
    drift = Drift(_SHARE_OF_THE_LEAN * shift, max(_slope(lean**2, excess), 0), noise, right.mean())
    typical = np.stack([own, np.log(probabilities[kept].max(1))], 1)[np.argsort(own)]
    typical = typical[((np.arange(_TYPICAL) + 0.5) * len(own) / _TYPICAL).astype(int)]
    return replace(support, settings=settings, typical=typical, spread=spread, drift=np.array(drift))


def _slope(causes: Floats, effects: Floats) -> float:
    return float((causes * effects).sum() / ((causes**2).sum() + 1e-2))


def _competition(
    settings: SupportSettings, rows: Floats, probabilities: Floats, labels: Indices, prototypes: Floats, played: Indices
) -> SupportSettings:
    """The pull, likeness and handicap with the fewest errors. Arrays are [photos, played classes]."""
    top = np.argsort(-probabilities, 1)[:, :2]
    rivals = np.where(top[:, :1] == played, top[:, 1:], top[:, :1])  # the best class, were the played one not trained
    scores = rows @ prototypes.T
    rival_scores, rival_probabilities = (np.take_along_axis(each, rivals, 1) for each in (scores, probabilities))
    confidence = np.log(
        (rival_probabilities + 1e-12) / np.maximum(1 - probabilities[:, played], rival_probabilities + 1e-12)
    )
    nearest = np.sort(prototypes[played] @ prototypes.T, 1)[:, -2]
    is_own, can_be_lost = labels[:, None] == played, rivals == labels[:, None]
    options = []
    for pull, extra in product(_PULLS, _EXTRA_LIKENESS):
        leads = settings.scale * (scores[:, played] - (1 - pull) * rival_scores - (pull + extra) * nearest) - confidence
        found, lost = leads[is_own], leads[can_be_lost]
        for handicap in _HANDICAPS:
            # Twice as steep as the probabilities, so that near misses count a little.
            errors = _WEIGHT_OF_A_MISS * expit(2 * (handicap - found)).sum() + expit(2 * (lost - handicap)).sum()
            options.append((errors, settings.scale * pull, settings.scale * (pull + extra), float(handicap)))
    _, pull, likeness, handicap = min(options)
    return replace(settings, pull=pull, likeness=likeness, handicap=handicap)
