"""How much accuracy a converted model loses, judged on more than a small validation set can show."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from edgekit.data.augment import as_images, as_pixels, random_views
from edgekit.data.dataset import NO_LABEL
from edgekit.data.label_sets import label_lists
from edgekit.data.sample import Sample
from edgekit.evaluation.statistics import interval95, is_significant
from edgekit.runtime.arrays import Flags, Floats, Indices, Outputs, Pixels
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.inputs.photos import Preprocessing, prepared
from edgekit.runtime.scoring.decision import TopClass
from edgekit.runtime.scoring.support import Scorer
from edgekit.settings.recipe import AugmentSettings
from edgekit.tasks.head_update import HeadUpdate, held_out

_VIEWS_WANTED, _MOST_VIEWS_EACH = 2000, 8
_FEWEST_PHOTOS = 100
CLASS_DROP_FACTOR = 10  # one class may lose so many times the limit, in points of recall
_LEAST_CHANCE_LOSS = 0.002


@dataclass(frozen=True)
class Comparison:
    """A candidate beside the float model. All figures are percent or points."""

    val_top1: float
    val_ci95: float
    agreement: float
    drop: float
    drop_ci95: float
    changed_photos: int
    class_drop: float = 0.0  # the largest loss of recall in one class that is not chance

    @property
    def limit_needed(self) -> float:
        return max(self.drop, self.class_drop / CLASS_DROP_FACTOR)

    def within(self, max_drop: float) -> bool:
        return self.limit_needed <= max_drop

    def is_conclusive(self, max_drop: float) -> bool:
        """Whether the whole interval lies on one side of the limit."""
        return self.drop + self.drop_ci95 <= max_drop or self.drop - self.drop_ci95 > max_drop


class ViewSettings(NamedTuple):
    preprocessing: Preprocessing
    augment: AugmentSettings
    with_copies: bool = True  # augmented ones, which make a small loss measurable


@dataclass(frozen=True)
class Evidence:
    """Views of photos that neither calibration nor fine-tuning sees. The validation photos come first, as they are."""

    views: Pixels
    photo: Indices  # which photo each view shows
    labels: Indices  # of each view; `NO_LABEL` for training photos, whose labels prove nothing
    val_count: int
    scorer: Scorer
    decision: TopClass
    spare_photos: Pixels  # the training photos that are left for calibration
    head_update: HeadUpdate | None = None

    @classmethod
    def gathered(cls, sample: Sample, scorer: Scorer, decision: TopClass, settings: ViewSettings) -> Self:
        size, val_count = settings.preprocessing.shape, len(sample.val_labels)
        borrowed = min(max(_FEWEST_PHOTOS - val_count, 0), len(sample.train_pixels) // 3)
        spare, lent = np.split(sample.train_pixels, [len(sample.train_pixels) - borrowed])
        photos = np.concatenate([sample.val_pixels, prepared(lent, settings.preprocessing)])
        rounds = min(math.ceil(_VIEWS_WANTED / len(photos)), _MOST_VIEWS_EACH) if settings.with_copies else 1
        torch.manual_seed(0)
        views = [as_pixels(random_views(as_images(photos), size, settings.augment).images) for _ in range(rounds - 1)]
        return cls(
            views=np.concatenate([photos, *views]),
            photo=np.tile(np.arange(len(photos)), rounds),
            labels=np.concatenate(
                [sample.val_labels, np.full((borrowed, *sample.val_labels.shape[1:]), NO_LABEL)] * rounds
            ),
            val_count=val_count,
            scorer=scorer,
            decision=decision,
            spare_photos=spare,
        )

    def without_copies(self) -> Self:
        count = self.photo.max() + 1
        return replace(self, views=self.views[:count], photo=self.photo[:count], labels=self.labels[:count])

    @property
    def way(self) -> int | None:
        """The number of classes, if the views are the queries of one episode."""
        return None

    def runner(self, encoder: Runner) -> Runner:
        """What gives the probabilities that `compare` takes."""
        return held_out(encoder, self.head_update)

    def compare(self, outputs: Outputs, reference: Outputs) -> Comparison:
        """Both are for all views, and `reference` is the float model's."""
        changed = self.decision.differs(outputs.probabilities, reference.probabilities)
        share = float(self.decision.is_right(outputs.probabilities, self.labels)[: self.val_count].mean())
        drop, drop_ci95 = self._drop(outputs, reference)
        return Comparison(
            val_top1=round(100 * share, 2),
            val_ci95=round(interval95(share, self.val_count), 2),
            agreement=round(100 * float(1 - changed.mean()), 2),
            drop=round(drop, 2),
            drop_ci95=round(drop_ci95, 2),
            changed_photos=len(set(self.photo[changed].tolist())),
            class_drop=round(self._class_drop(outputs, reference), 2),
        )

    @property
    def _is_labelled(self) -> Flags:
        known: Flags = (self.labels != NO_LABEL).reshape(len(self.labels), -1).all(1)
        return known

    def _class_drop(self, outputs: Outputs, reference: Outputs) -> float:
        """A rare class can lose most of its recall while the accuracy hardly moves."""
        known, views_each = self._is_labelled, len(self.photo) / (self.photo.max() + 1)
        before, after = (self.decision.answers(each.probabilities[known]) for each in (reference, outputs))
        photos, lost, gained = (defaultdict[int, float](float) for _ in range(3))
        for truth, had, has in zip(label_lists(self.labels[known]), before, after, strict=True):
            for label in truth:
                photos[label] += 1 / views_each
                lost[label] += (label in had and label not in has) / views_each
                gained[label] += (label in has and label not in had) / views_each
        all_photos, all_lost, drops = sum(photos.values()), sum(lost.values()), [0.0]
        for label, count in photos.items():
            chance = max((all_lost - lost[label]) / max(all_photos - count, 1), _LEAST_CHANCE_LOSS)
            net = lost[label] - gained[label]
            if round(net) > 0 and is_significant(round(net), round(count), min(chance, 1), len(photos)):
                drops.append(100 * net / count)
        return max(drops)

    def _drop(self, outputs: Outputs, reference: Outputs) -> tuple[float, float]:
        """The loss in points, and half the width of its 95% interval."""
        # The float model is calibrated, so a changed answer costs, on average, the gap between the two
        # probabilities. That is far steadier than counting the few labelled answers that flip.
        costs = self.decision.cost_of_change(outputs.probabilities, reference.probabilities)
        estimate, known = _mean_with_interval(costs, self.photo), self._is_labelled
        was_right, is_right = (self.decision.is_right(o.probabilities, self.labels) for o in (reference, outputs))
        counted, counted_ci95 = _mean_with_interval((was_right.astype(float) - is_right)[known], self.photo[known])
        # The labels may show that the estimate is too kind.
        return (counted, counted_ci95) if counted - counted_ci95 > estimate[0] else estimate


def _mean_with_interval(values: Floats, photo: Indices) -> tuple[float, float]:
    """In points. Views of one photo are not independent, so photos are what counts."""
    per_photo = 100 * np.bincount(photo, values) / np.bincount(photo)
    half_width = float(1.96 * per_photo.std() / math.sqrt(max(len(per_photo) - 1, 1)))
    # Few photos prove little even if none changed, so no interval is narrower than one photo is worth.
    return float(per_photo.mean()), max(half_width, 50 / len(per_photo))
