"""How much accuracy a converted model loses, judged on more than a small validation set can show."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from edgekit.data.augment import as_images, as_pixels, random_views
from edgekit.data.dataset import NO_LABEL
from edgekit.data.episodes import Episodes
from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.photos import Preprocessing, prepared
from edgekit.runtime.runners.base import Runner
from edgekit.runtime.statistics import interval95
from edgekit.runtime.support import Scorer, SupportRunner
from edgekit.settings.recipe import AugmentSettings
from edgekit.training.prototypes import SHOTS
from edgekit.training.runs import Sample

_VIEWS_WANTED, _MOST_VIEWS_EACH = 2000, 8
_FEWEST_PHOTOS = 100
_MOST_WAYS, _EPISODES = 10, 600


@dataclass(frozen=True)
class Comparison:
    """A candidate beside the float model. All figures are percent or points."""

    val_top1: float
    val_ci95: float
    agreement: float
    drop: float
    drop_ci95: float
    changed_photos: int

    def within(self, max_drop: float) -> bool:
        return self.drop <= max_drop or self.changed_photos <= 2


@dataclass(frozen=True)
class Evidence:
    """Views of photos that neither calibration nor fine-tuning sees. The validation photos come first, as they are."""

    views: Pixels
    photo: Indices  # which photo each view shows
    labels: Indices  # of each view; `NO_LABEL` for training photos, whose labels prove nothing
    val_count: int
    scorer: Scorer | None = None  # a few-shot model's: the validation classes, from other photos than these

    def runner(self, encoder: Runner) -> Runner:
        return SupportRunner(encoder, self.scorer) if self.scorer else encoder

    def one_shot_top1(self, embeddings: Floats) -> float:
        """Of a few-shot model, over the same episodes each time. Rounding then disturbs the prototypes as well."""
        labels = self.labels[: self.val_count]
        if self.scorer is None or self.scorer.support.metric == "head" or np.bincount(labels).min() < 2:
            return 0.0  # a head is too slow for that
        rows = self.scorer.support.project(embeddings[: self.val_count])
        return Episodes.at_most(labels, 5, 1, 15).accuracy(rows, self.scorer.metric, _EPISODES)[0]

    def compare(self, probabilities: Floats, reference: Floats, one_shot_drop: float = 0.0) -> Comparison:
        chosen, expected = probabilities.argmax(1), reference.argmax(1)
        # The float model is calibrated, so a changed answer costs, on average, the gap between the two
        # probabilities. That is far steadier than counting the few labelled answers that flip.
        gaps = reference.max(1) - reference[np.arange(len(chosen)), chosen]
        drop, drop_ci95 = _mean_with_interval(gaps, self.photo)
        known = self.labels != NO_LABEL
        lost = (expected == self.labels).astype(float) - (chosen == self.labels)
        counted, counted_ci95 = _mean_with_interval(lost[known], self.photo[known])
        if counted - counted_ci95 > drop:  # the labels show that the estimate is too kind
            drop, drop_ci95 = counted, counted_ci95
        correct = (chosen == self.labels)[: self.val_count]
        return Comparison(
            val_top1=round(100 * float(correct.mean()), 2),
            val_ci95=round(interval95(float(correct.mean()), self.val_count), 2),
            agreement=round(100 * float((chosen == expected).mean()), 2),
            drop=round(max(drop, one_shot_drop), 2),
            drop_ci95=round(drop_ci95, 2),
            changed_photos=len(set(self.photo[chosen != expected].tolist())),
        )


def gather_evidence(sample: Sample, preprocessing: Preprocessing, augment: AugmentSettings) -> tuple[Evidence, Pixels]:
    """The evidence, and the training photos that are left for calibration."""
    size, val_count = preprocessing.size, len(sample.val_labels)
    borrowed = min(max(_FEWEST_PHOTOS - val_count, 0), len(sample.train_pixels) // 3)
    left, lent = np.split(sample.train_pixels, [len(sample.train_pixels) - borrowed])
    photos = np.concatenate([sample.val_pixels, prepared(lent, preprocessing)])
    labels = np.concatenate([sample.val_labels, np.full(borrowed, NO_LABEL)])
    rounds = min(math.ceil(_VIEWS_WANTED / len(photos)), _MOST_VIEWS_EACH)
    torch.manual_seed(0)
    views = [photos, *(as_pixels(random_views(as_images(photos), size, augment).images) for _ in range(rounds - 1))]
    return Evidence(
        np.concatenate(views), np.tile(np.arange(len(photos)), rounds), np.tile(labels, rounds), val_count
    ), left


def as_episode(sample: Sample, encoder: Runner, scorer: Scorer) -> tuple[Sample, Scorer]:
    """A few-shot model is judged on one large episode of its validation classes. The sample keeps the queries."""
    classes = [rows for rows in by_class(sample.val_labels) if len(rows) > 1][:_MOST_WAYS]
    support, queries = scorer.support.emptied(), []
    for label, rows in enumerate(classes):
        shown, rest = np.split(rows, [min(SHOTS, len(rows) // 2)])
        support = support.with_photos(label, encoder.run_all(sample.val_pixels[shown]).embedding)
        queries.append(rest)
    labels = np.arange(len(classes)).repeat([len(rows) for rows in queries])
    return Sample(sample.train_pixels, sample.val_pixels[np.concatenate(queries)], labels), Scorer(
        support, scorer.metric
    )


def _mean_with_interval(values: Floats, photo: Indices) -> tuple[float, float]:
    """In points. Views of one photo are not independent, so photos are what counts."""
    per_photo = 100 * np.bincount(photo, values) / np.bincount(photo)
    return float(per_photo.mean()), float(1.96 * per_photo.std() / math.sqrt(max(len(per_photo) - 1, 1)))
