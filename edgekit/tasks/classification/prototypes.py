"""Prototypes of a classifier's own classes, which `unknown` and enrolment need."""

from dataclasses import replace

import numpy as np

from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Floats, Indices, Outputs
from edgekit.runtime.scoring.support import Support, SupportSettings, unit

_RANK = 64
_MOST_PHOTOS_FOR_WHITENING = 2000
_SHARPNESS = 6.0  # the scale is this over the mean cosine distance of a photo from its class's prototype
_LEAST_SPREAD = 0.05
_SHOT_SHARE = 0.25  # of what a prototype of few photos loses; the rest is offset by its being less like trained ones


def classifier_support(embeddings: Floats, labels: Indices, val: Outputs) -> Support:
    """`embeddings` and `labels` are of training photos, and cover every class."""
    rows, members = unit(embeddings), by_class(labels)

    def class_means(values: Floats) -> Floats:
        return np.stack([values[own].mean(0) for own in members])

    within = (rows - class_means(rows)[labels])[:: 1 + len(rows) // _MOST_PHOTOS_FOR_WHITENING]
    _, sizes, directions = np.linalg.svd(within, full_matrices=False)
    # Whitens only the directions that vary more than most within a class, such as pose and scene.
    kept = (1 + sizes**2 / max(2 * float((sizes**2).sum()) / rows.shape[1], 1e-12)) ** -0.5
    damping = (np.sqrt(1 - kept)[:, None] * directions)[:_RANK]
    settings = SupportSettings("cosine", scale=1, shot_bonus=0, trained=len(members))
    support = Support(settings, rows[:0], np.bincount(labels), rows.mean(0), damping)
    prototypes = class_means(support.project(embeddings))
    closeness = (support.project(val.embedding) * unit(prototypes)[val.probabilities.argmax(1)]).sum(1)
    scale = _SHARPNESS / max(1 - float(closeness.mean()), _LEAST_SPREAD)
    # A photo's cosine with one other photo is the square of that with the class's true mean.
    bonus = _SHOT_SHARE * scale * max(float(closeness.mean() - closeness.mean() ** 2), 0)
    return replace(support, prototypes=prototypes, settings=replace(settings, scale=scale, shot_bonus=bonus))
