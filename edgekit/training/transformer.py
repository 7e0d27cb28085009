"""Training a pretrained ViT student gently: only its last blocks, on the cached tokens of its frozen first ones."""

from copy import deepcopy

import torch
from torch import Tensor

from edgekit.data.augment import to_device
from edgekit.data.dataset import NO_LABEL
from edgekit.models.backbones import RANDOM
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.vit import VitTail, VitTrunk, is_plain_vit
from edgekit.runtime.arrays import Indices
from edgekit.settings.recipe import Recipe
from edgekit.training.inference import Forward, Inference, TrainFeatures, apply
from edgekit.training.student import StudentTraining
from edgekit.training.teacher.outputs import fit_head
from edgekit.training.teacher.plans import features_key
from edgekit.training.tokens import cached_tokens

_TOKEN_SHARE = 0.5
_MOST_AUTO_EPOCHS = 4


def tunes_last_blocks(student: Classifier, recipe: Recipe) -> bool:
    is_pretrained = student.source.weights != RANDOM
    return (
        is_pretrained
        and is_plain_vit(student.backbone)
        and recipe.student.freeze is not False
        and recipe.method == "distill"
    )


def for_last_blocks(recipe: Recipe) -> Recipe:
    """Such a student sees whole photos and has no feature map, so what needs crops or places is turned off."""
    return recipe.changed(
        {
            "data.margin": 0,
            "losses": {"local": 0, "patch": 0},
            "train.min_epochs": min(recipe.train.min_epochs, _MOST_AUTO_EPOCHS),
            "train.head_lr": min(recipe.train.head_lr, 4e-4),
        }
    )


class TransformerTraining(StudentTraining):
    _beta2 = 0.98  # a short memory, for so few steps

    def _prepare(self) -> None:
        student, runner = self._student, Inference(self._device, self._recipe.train.precision)
        trunk, self._tail = VitTrunk(student).requires_grad_(False), VitTail(student, _TOKEN_SHARE)
        key = features_key(student.source, student.shape, self._recipe.seed)
        self._tokens = cached_tokens(trunk, student.shape, key, self._data, runner)

    def _fit_start(self, deadline: float | None) -> None:
        rows, labels, features = self._sample_features(self._tail.class_token, self._tokens, deadline)
        self.method.fit_heads(features, labels, self._teacher.features(rows) if self._teacher else None)
        fit_head(self._student.head, features, labels.numpy())
        self._sampled = rows, labels.numpy()

    def _ready_for_training(self) -> None:
        self._pretrained = deepcopy(self._tail.state_dict())
        self._fit_head_on(self._tail.tuning_features)

    def _refit_head(self) -> None:
        """Training saw half of the patches, and prediction sees all."""
        self._tail.average_with(self._pretrained)
        rows, features = self._sampled[0], self._fit_head_on(self._tail.class_token)
        self._fit_places()
        is_labelled = self._data.labels[rows] != NO_LABEL
        self.final_features = TrainFeatures(rows[is_labelled], features[is_labelled])

    def _fit_head_on(self, forward: Forward) -> Tensor:
        rows, labels = self._sampled
        fit_head(self._student.head, features := apply(forward, self._tokens, rows, self._compute), labels)
        return features

    def _closing_training_photos(self) -> float:
        return len(self._sampled[0]) / 3  # through the last third of the blocks

    def _prefetch(self, rows: Indices) -> None:
        """It reads no images."""

    def _losses(self, rows: Indices, done: float) -> dict[str, Tensor]:
        features = self._tail.tuning_features(self._tokens(rows))
        is_taught = self._history.teacher_dismissed_after is None
        losses: dict[str, Tensor] = self.method(
            Scores(self._student.head(features), features, features[..., None, None]),
            to_device(self._labels[rows], self._device),
            self._teacher.scores(rows, self._device) if self._teacher and is_taught else None,
            torch.eye(2, 3, device=self._device).expand(len(rows), 2, 3),
        )
        return losses
