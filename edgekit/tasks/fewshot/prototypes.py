"""The classes that a few-shot model starts with."""

from dataclasses import replace

import numpy as np

from edgekit.data.dataset import TrainingData
from edgekit.data.splits import by_class
from edgekit.evaluation.calibration import fit_episode_scale
from edgekit.evaluation.open_set import fit_unknown
from edgekit.methods.episodic import FewShotModel
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.inputs.photos import prepared
from edgekit.runtime.scoring.support import Scorer, Support, SupportSettings
from edgekit.runtime.scoring.unknown import UnknownRule
from edgekit.tasks.fewshot.metrics import as_metric
from edgekit.training.compute import Compute
from edgekit.training.inference import embed

SHOTS = 5
_MOST_PAIRS_FOR_THRESHOLD = 4000


def few_shot_support(model: FewShotModel, data: TrainingData, compute: Compute) -> tuple[Support, UnknownRule]:
    """A few photos of each base and validation class, and the rule for `unknown` among those."""
    metric, val = as_metric(model.head, compute.device), embed(model, data.val_pixels, compute)
    support = Support.empty(SupportSettings(model.head.metric, scale=1, shot_bonus=0, trained=0))
    scale, shot_bonus = fit_episode_scale(support.project(val), data.labels[data.val], metric)
    support = Support.empty(replace(support.settings, scale=scale, shot_bonus=shot_bonus))
    random = np.random.default_rng(0)
    for members in by_class(data.labels[data.train]):
        pixels = prepared(data.pixels[data.train[random.permutation(members)[:SHOTS]]], data.preprocessing)
        support = support.with_photos(len(support.counts), embed(model, pixels, compute))
    others = []
    for members in by_class(data.labels[data.val]):
        shown, rest = np.split(random.permutation(members), [max(min(SHOTS, len(members) // 2), 1)])
        support = support.with_photos(len(support.counts), val[shown])
        others += rest.tolist()
    queries = val[random.permutation(others)[: max(_MOST_PAIRS_FOR_THRESHOLD // len(support.counts), 20)]]
    scorer = Scorer(support, metric)
    return support, fit_unknown(Outputs(scorer.probabilities(Outputs.named({"embedding": queries})), queries), scorer)
