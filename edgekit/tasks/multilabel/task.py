"""The multi-label task."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from edgekit.data.dataset import TrainingData
from edgekit.data.label_sets import label_lists
from edgekit.data.sample import TRAIN_SAMPLE
from edgekit.evaluation.calibration import fit_sigmoid
from edgekit.evaluation.class_figures import figures_of
from edgekit.evaluation.metrics import Validation
from edgekit.evaluation.open_set import fit_unknown
from edgekit.evaluation.thresholds import thresholds_for_f1
from edgekit.methods import multilabel_losses
from edgekit.models.classifier import Classifier, Deployed, as_maps
from edgekit.models.foreign.graphs import AS_GRAPH
from edgekit.models.places import PlaceHead
from edgekit.runtime.arrays import Indices, Outputs
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.scoring.decision import EachClass
from edgekit.runtime.scoring.support import Scorer
from edgekit.settings.recipe import Recipe
from edgekit.tasks.base import Calibration, ValidationAnswers
from edgekit.tasks.classification.analysis import class_sections
from edgekit.tasks.classification.prototypes import classifier_support
from edgekit.tasks.classification.task import Classification
from edgekit.training.compute import Compute
from edgekit.training.inference import embed
from edgekit.training.teacher.outputs import TeacherOutputs

_SHARES = (0.5, 0.1, 0.3, 0.7, 0.9)


class _Deployed(Deployed):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        backbone, places = self.classifier.backbone, cast(PlaceHead, self.classifier.places)
        unpooled = backbone.forward_features(self.normalised(pixels))
        features = backbone.forward_head(unpooled)
        whole = (self.classifier.head(features) * (1 / self.temperature)).sigmoid()
        return _mixed(whole, places(as_maps(unpooled, backbone)), float(places.share)), features


def _mixed(whole: Tensor, by_place: Tensor, share: float) -> Tensor:
    return whole * (1 - share) + by_place * share


def _best_share(whole: Tensor, by_place: Tensor, labels: Indices) -> float:
    """By the squared error, which a few sure mistakes do not dominate."""
    truth = torch.from_numpy(labels).float()
    return min(_SHARES, key=lambda share: float((_mixed(whole, by_place, share) - truth).square().sum()))


class MultiLabel(Classification):
    """Two heads answer: one for what a part of the photo shows, and one for what holds of all of it."""

    name = "multilabel"

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(classifier)
        if classifier.source.name.startswith(AS_GRAPH):
            raise EdgekitError("With several labels a photo, the student must be a model of timm's or torchvision's.")
        self._places = classifier.places = PlaceHead(classifier.map_shape, classifier.head.out_features)

    @classmethod
    def suited(cls, recipe: Recipe) -> Recipe:
        for name in sorted(recipe.losses.weights().keys() - set(multilabel_losses.__all__)):
            raise EdgekitError(f"The loss {name} needs one label for each photo. Set losses.{name}=0.")
        return recipe.changed({"augment.cutmix": 0, "train.use_validation": False})

    def validate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Validation:
        """The teacher has only the head for the whole photo, so that is the one to compare it with."""
        _, logits, by_place = self._outputs(data, compute)
        labels, whole = data.targets[data.val], logits.sigmoid()
        scores = _mixed(whole, by_place, _best_share(whole, by_place, labels)).numpy()
        return replace(self._validation(logits, data), top1=Validation.of(self.decision.is_right(scores, labels)).top1)

    def _outputs(self, data: TrainingData, compute: Compute) -> list[Tensor]:
        """The features, the logits and the place head's probabilities, for the validation photos."""

        def forward(images: Tensor) -> Tensor:
            logits, features, maps = self.classifier(images)
            return torch.cat([features.float(), logits.float(), self._places(maps).float()], 1)

        head = self.classifier.head
        outputs = torch.from_numpy(embed(forward, data.val_pixels, compute))
        return list(outputs.split([head.in_features, head.out_features, head.out_features], 1))

    def validate_teacher(self, teacher: TeacherOutputs, data: TrainingData, recipe: Recipe) -> Validation:
        return self._validation(teacher.logits(data.val), data)

    def _validation(self, logits: torch.Tensor, data: TrainingData) -> Validation:
        """Two models are compared by whether they rank all of a photo's labels first, which needs no thresholds."""
        labels = data.targets[data.val]
        scores = logits.sigmoid().numpy()
        ranks_first = np.where(labels == 1, scores, 2).min(1) > np.where(labels == 1, -1, scores).max(1)
        return Validation(Validation.of(self.decision.is_right(scores, labels)).top1, ranks_first)

    def calibrate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Calibration:
        labels, (features, logits, by_place) = data.targets[data.val], self._outputs(data, compute)
        temperature, shift = fit_sigmoid(logits, torch.from_numpy(labels))
        self.classifier.head.bias.data += shift
        whole = ((logits + shift) / temperature).sigmoid()
        self._places.share.fill_(share := _best_share(whole, by_place, labels))
        val = Outputs(_mixed(whole, by_place, share).numpy(), features.numpy())
        thresholds = thresholds_for_f1(val.probabilities, labels == 1)
        rows, embeddings = self._training_features(data, TRAIN_SAMPLE, recipe)
        present = data.targets[rows] == 1
        present[0] |= ~present.any(0)  # every class needs a prototype
        photos, classes = np.nonzero(present)
        support = classifier_support(embeddings.numpy()[photos], classes, val)
        return Calibration(
            temperature,
            support,
            fit_unknown(val, Scorer(support)),
            figures=figures_of(
                EachClass(dict(enumerate(thresholds))), data.classes, label_lists(labels), val.probabilities
            ),
            thresholds=dict(zip(data.classes, thresholds, strict=True)),
        )

    def deployed(self, temperature: float) -> Deployed:
        return _Deployed(self.classifier, temperature)

    def diagnose(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        return {}

    def doubt_labels(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        return {}

    def analyse(self, answers: ValidationAnswers, scorer: Scorer, diagnostics: dict[str, Any]) -> dict[str, Any]:
        return class_sections(answers)
