"""How many photos of each trained class the enrolled classes will take, estimated without any of those photos.

A photo is its class's prototype times a cosine, plus a unit residual. `Support.typical` lists such cosines with the
logarithm of the confidence, and the residual's component along an enrolled prototype is taken as normal.
`Support.spread` holds its strongest directions. docs/reference/formulas.md has the formula.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.scoring.support import Support, dots, unit

_NEIGHBOURS = 32  # the trained classes from which an enrolled one may take photos
_HANDICAPS = np.arange(0, 8, 0.125)


class Drift(NamedTuple):
    """`Support.drift` by name."""

    shift: float  # how far residuals lean towards a similar class
    scatter: float  # the variance that they gain there
    noise: float  # their variance outside `spread`
    accuracy: float  # the share of validation photos that are right, and so can be lost


class Forecast(NamedTuple):
    handicaps: Floats  # of each enrolled class, beside the one that all have
    losses: Floats  # of each trained class, in points of recall
    rivals: Indices  # the enrolled class that takes the most from each


def forecast(support: Support, allowed_loss: float) -> Forecast:
    """The classes that take the most get a handicap, until the mean loss is within what is allowed."""
    trained = support.settings.trained
    neighbours, taken = zip(*(_taken_by(position, support) for position in range(trained, len(support.counts))))
    totals = np.array([points.sum(1) for points in taken]) / trained  # [enrolled, handicaps]
    limits = np.quantile(totals, np.linspace(0, 1, 4096))
    # For each limit on what one class may take, every class has the first handicap that keeps it within that.
    steps = np.array([np.searchsorted(-own, -limits).clip(max=len(own) - 1) for own in totals])
    is_within = np.take_along_axis(totals, steps, 1).sum(0) <= allowed_loss
    chosen = steps[:, max(int(is_within.sum()) - 1, 0)]
    losses, most, rivals = np.zeros(trained), np.zeros(trained), np.zeros(trained, np.int64)
    for position, (own, points, step) in enumerate(zip(neighbours, taken, chosen), trained):
        losses[own] += points[step]
        rivals[own[points[step] > most[own]]], most[own] = position, np.maximum(most[own], points[step])
    return Forecast(_HANDICAPS[chosen], np.minimum(losses, 100), rivals)


def _taken_by(position: int, support: Support) -> tuple[Indices, Floats]:
    """An enrolled class's neighbours, and the points that it takes from each, [handicaps, neighbours]."""
    assert support.typical is not None and support.spread is not None and support.drift is not None
    settings, drift, prototype = (
        support.settings,
        Drift(*support.drift.tolist()),
        unit(support.prototypes[position, None]),
    )
    trained = support.prototypes[: settings.trained]
    cosines = dots(prototype, trained)[0] / np.maximum(np.sqrt(np.einsum("ij,ij->i", trained, trained)), 1e-12)
    neighbours = np.argsort(-cosines)[:_NEIGHBOURS]
    similarity, (own, confidence) = cosines[neighbours], support.typical.T[:, :, None]
    residual, lean = np.sqrt(np.maximum(1 - own**2, 1e-4)), leaning(similarity)  # [typical photos, neighbours]
    offset = settings.shot_bonus / support.counts[position] - settings.likeness * similarity[0] - settings.handicap
    scores = own * similarity + residual * drift.shift * lean
    leads = settings.scale * (scores - own) + settings.pull * own + offset - confidence
    variance = (dots(prototype, support.spread) ** 2).sum() + drift.noise + drift.scatter * lean**2 + 1e-8
    z = np.clip((leads - _HANDICAPS[:, None, None]) / (settings.scale * residual * np.sqrt(variance)), -9, 9)
    chances = (1 + np.tanh(0.7979 * (z + 0.044715 * z**3))) / 2  # the normal distribution, without SciPy
    return neighbours, 100 * drift.accuracy * chances.mean(1)


def leaning(similarity: Floats) -> Floats:
    """Largest for a prototype that is similar to the photo's own, and still differs from it."""
    lean: Floats = np.maximum(similarity, 0) * np.sqrt(np.maximum(1 - similarity**2, 0))
    return lean
