"""The support set that a model starts with."""

from dataclasses import replace

import numpy as np

from edgekit.data.dataset import TrainingData
from edgekit.data.splits import by_class
from edgekit.methods.episodic import FewShotModel
from edgekit.runtime.arrays import Floats, Indices, Outputs
from edgekit.runtime.photos import Preprocessing, prepared
from edgekit.runtime.support import SHARPNESS, Scorer, Support, unit
from edgekit.runtime.unknown import UnknownRule
from edgekit.training.compute import Compute
from edgekit.training.fewshot_metrics import as_metric, embed, fit_calibration
from edgekit.training.open_set import fit_unknown

SHOTS = 5
_RANK = 64
_MOST_PHOTOS_FOR_WHITENING = 2000
_SHOT_BONUS = 0.8
_LEAST_SPREAD = 0.05
_MOST_PAIRS_FOR_THRESHOLD = 4000


def classifier_support(embeddings: Floats, labels: Indices, val: Outputs) -> Support:
    """Prototypes of a classifier's own classes, from photos of each. Unknown things and enrolled classes need them."""
    rows, members = unit(embeddings), by_class(labels)

    def class_means(values: Floats) -> Floats:
        return np.stack([values[own].mean(0) for own in members])

    within = (rows - class_means(rows)[labels])[:: 1 + len(rows) // _MOST_PHOTOS_FOR_WHITENING]
    _, sizes, directions = np.linalg.svd(within, full_matrices=False)
    # Whitens only the directions that vary more than most within a class, such as pose and scene.
    kept = (1 + sizes**2 / max(2 * float((sizes**2).sum()) / rows.shape[1], 1e-12)) ** -0.5
    damping = (np.sqrt(1 - kept)[:, None] * directions)[:_RANK]
    support = Support("cosine", 1, _SHOT_BONUS, len(members), rows[:0], np.bincount(labels), rows.mean(0), damping)
    prototypes = class_means(support.project(embeddings))
    closeness = (support.project(val.embedding) * unit(prototypes)[val.probabilities.argmax(1)]).sum(1)
    return replace(support, prototypes=prototypes, scale=SHARPNESS / max(1 - float(closeness.mean()), _LEAST_SPREAD))


def few_shot_support(
    model: FewShotModel, data: TrainingData, preprocessing: Preprocessing, compute: Compute
) -> tuple[Support, UnknownRule]:
    """A few photos of each base and validation class, and the rule for `unknown` among those."""
    metric, val = as_metric(model.head, compute.device), embed(model, data.val_pixels, compute)
    support = Support(model.head.metric, 1, 0, 0, val[:0], data.labels[:0])
    scale, shot_bonus = fit_calibration(support.project(val), data.labels[data.val], metric)
    support, random = replace(support, scale=scale, shot_bonus=shot_bonus), np.random.default_rng(0)
    for members in by_class(data.labels[data.train]):
        pixels = prepared(data.pixels[data.train[random.permutation(members)[:SHOTS]]], preprocessing)
        support = support.with_photos(len(support.counts), embed(model, pixels, compute))
    others = []
    for members in by_class(data.labels[data.val]):
        shown, rest = np.split(random.permutation(members), [max(min(SHOTS, len(members) // 2), 1)])
        support = support.with_photos(len(support.counts), val[shown])
        others += rest.tolist()
    queries = val[random.permutation(others)[: max(_MOST_PAIRS_FOR_THRESHOLD // len(support.counts), 20)]]
    scorer = Scorer(support, metric)
    return support, fit_unknown(Outputs(scorer.probabilities(Outputs.named({"embedding": queries})), queries), scorer)
