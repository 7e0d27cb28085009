"""Finding from the photos whether an augmentation erases the classes, or pretrained features do not know them.

Linear probes on the untrained student do that in seconds: on each of its stages, and on the pixels themselves.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.augment import as_images, random_views, resized, shape_of, to_device
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_sample, by_class
from edgekit.evaluation.probes import left_out_answers
from edgekit.evaluation.statistics import is_significant
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Flags, Indices
from edgekit.runtime.logs import log
from edgekit.settings.recipe import AugmentSettings
from edgekit.settings.sizes import scaled
from edgekit.training.compute import Compute
from edgekit.training.inference import infer

_MOST_PHOTOS, _MOST_EACH, _FEWEST_EACH = 800, 60, 6
_MOST_CLASSES = 100  # so that each has photos enough for a probe
_SHARE_AT_FULL_SIZE = 0.3  # of those photos and classes, for a model that cannot take small views
_SIDE = 96
_STRIDES = (4, 8, 16)
_SERIOUS_SHARE = 0.25  # of a class's photos
_STRICTNESS = 50  # beating chance must be significant at 0.1%
_NONE = AugmentSettings(min_crop=1, flip=False, colour=0)
# Each with the settings that turn it off.
_AUGMENTATIONS: dict[str, dict[str, Any]] = {
    "Varying the exposure": {"colour": 0, "contrast": 0},
    "Random cropping": {"min_crop": 1},
    "Rotating": {"rotation": 0},
}


class Screening:
    def __init__(self, student: Classifier, data: TrainingData, compute: Compute) -> None:
        self._student, self._data, self._compute = student, data, compute
        self.rows = _probed_rows(data, _SHARE_AT_FULL_SIZE if student.source.config.fixed_input_size else 1)
        self._labels = data.labels[self.rows]
        is_free = not student.source.config.fixed_input_size and student.size > _SIDE
        size = scaled(student.shape, _SIDE, 16) if is_free else student.shape
        self._images = resized(as_images(data.pixels[self.rows]), size)
        self._clean = _feature_sets(student, self._images, compute)
        self._right = self._answers(self._clean) == self._labels

    @staticmethod
    def is_possible(data: TrainingData) -> bool:
        return not data.is_multilabel and bool(np.bincount(data.labels[data.train]).max() >= _FEWEST_EACH)

    def harmful_augmentations(self, augment: AugmentSettings) -> dict[str, Any]:
        """The `augment` keys to change. It says why for each."""
        changes = {"flip": False} if augment.flip and self._is_erased("Mirroring", *self._mirrored()) else {}
        torch.manual_seed(0)
        for name, turned_off in _AUGMENTATIONS.items():
            if (strength := {key: getattr(augment, key) for key in turned_off}) != turned_off:
                views = random_views(self._images, shape_of(self._images), _NONE.model_copy(update=strength)).images
                answers = self._answers(_feature_sets(self._student, views, self._compute))
                changes |= turned_off if self._is_erased(name, self._right, answers) else {}
        return changes

    def misses_the_classes(self, features: Tensor | None) -> bool:
        """Whether a teacher's features for `rows` do no better than chance, or clearly worse than the student's own.

        Without `features`, it asks that of the student's last layer.
        """
        right = self._right[0] if features is None else left_out_answers(features, self._labels) == self._labels
        chance = np.bincount(self._labels).max() / len(right)
        halves_the_errors = right.mean() >= (1 + chance) / 2  # with few photos, that is not yet significant
        if not (halves_the_errors or is_significant(int(right.sum()), len(right), chance, _STRICTNESS)):
            return True
        best = max(self._right, key=np.sum)
        wins, losses = int((best & ~right).sum()), int((right & ~best).sum())
        return wins - losses >= 0.05 * len(right) and is_significant(wins, wins + losses, 0.5, len(self._right))

    def _answers(self, feature_sets: list[Tensor]) -> Indices:
        """[feature sets, photos]"""
        return np.stack([left_out_answers(features, self._labels) for features in feature_sets])

    def _mirrored(self) -> tuple[Flags, Indices]:
        """Probes that never saw a mirror image name the class that it resembles."""
        pairs = list(zip(self._clean, _feature_sets(self._student, self._images.flip(-1), self._compute), strict=True))
        # The difference between a photo and its mirror image drops all else, and so shows a small handed part.
        differences = [clean - mirrored for clean, mirrored in pairs]
        pairs += [(difference, -difference) for difference in differences]
        right = np.concatenate([self._right, self._answers(differences) == self._labels])
        return right, np.stack([left_out_answers(clean, self._labels, mirrored) for clean, mirrored in pairs])

    def _is_erased(self, name: str, was_right: Flags, answers: Indices) -> bool:
        # Each class is judged by the features that know it best, and of equals by the deepest.
        classes, photos = self._data.classes, np.arange(len(self.rows))
        judges = np.array([was_right[:, self._labels == label].sum(1).argmax() for label in range(len(classes))])
        pair = _erased(self._labels, was_right[judges[self._labels], photos], answers[judges[self._labels], photos])
        if pair:
            log.warning("%s makes '%s' look like '%s', so training does without it.", name, *(classes[c] for c in pair))
        return pair is not None


def _probed_rows(data: TrainingData, share: float) -> Indices:
    sizes = np.bincount(data.labels[data.train])
    order = np.random.default_rng(0).permutation(len(sizes))
    classes = order[np.argsort(sizes[order] < _FEWEST_EACH, kind="stable")][: round(share * _MOST_CLASSES)]
    rows = data.train[np.isin(data.labels[data.train], classes)]
    return balanced_sample(rows, data.labels, min(round(share * _MOST_PHOTOS), _MOST_EACH * len(classes)))


def _erased(labels: Indices, was_right: Flags, answers: Indices) -> tuple[int, int] | None:
    """A class that loses many of its photos to one other class, and that class."""
    members = by_class(labels)
    for own in members:
        label = int(labels[own[0]])
        mistakes = np.bincount(answers[own][was_right[own] & (answers[own] != label)], minlength=1)
        lost, gained = int(mistakes.max()), int((~was_right[own] & (answers[own] == label)).sum())
        if lost - gained >= _SERIOUS_SHARE * len(own) and is_significant(lost, lost + gained, 0.5, len(members)):
            return label, int(mistakes.argmax())
    return None


def _feature_sets(student: Classifier, images: Tensor, compute: Compute) -> list[Tensor]:
    """The final features, those of earlier stages, and coarse pixels. Each is [photos, width]."""
    stages: dict[int, Tensor] = {}

    def keep(_module: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and (stride := size // output.shape[-1]) in _STRIDES:
            stages[stride] = output

    def pooled(batch: Tensor) -> list[Tensor]:
        final = student.features(batch)
        maps = [stages[stride].float() for stride in sorted(stages, reverse=True)]
        extremes = [torch.cat([each.mean((2, 3)), each.amax((2, 3)), each.amin((2, 3))], 1) for each in maps]
        return [final, *extremes, resized(batch, 12).flatten(1).float()]

    size = images.shape[-1]
    with ExitStack() as hooks:
        for layer in student.backbone.modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(keep))
        parts = [infer(pooled, to_device(batch, compute.device), compute) for batch in images.split(32)]
    return [torch.cat(features) for features in zip(*parts, strict=True)]
