"""The multi-label task."""

from typing import Any

import numpy as np
import torch

from edgekit.data.dataset import TrainingData
from edgekit.data.label_sets import label_lists
from edgekit.data.sample import TRAIN_SAMPLE
from edgekit.evaluation.calibration import fit_sigmoid
from edgekit.evaluation.class_figures import figures_of
from edgekit.evaluation.metrics import Validation
from edgekit.evaluation.open_set import fit_unknown
from edgekit.evaluation.thresholds import thresholds_for_f1
from edgekit.methods import multilabel_losses
from edgekit.models.classifier import Deployed
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.scoring.decision import EachClass
from edgekit.runtime.scoring.support import Scorer
from edgekit.settings.recipe import Recipe
from edgekit.tasks.base import Calibration, ValidationAnswers
from edgekit.tasks.classification.analysis import class_sections
from edgekit.tasks.classification.prototypes import classifier_support
from edgekit.tasks.classification.task import Classification
from edgekit.training.compute import Compute
from edgekit.training.teacher.outputs import TeacherOutputs


class MultiLabel(Classification):
    name = "multilabel"

    @classmethod
    def suited(cls, recipe: Recipe) -> Recipe:
        for name in sorted(recipe.losses.weights().keys() - set(multilabel_losses.__all__)):
            raise EdgekitError(f"The loss {name} needs one label for each photo. Set losses.{name}=0.")
        return recipe.changed({"augment.cutmix": 0, "train.use_validation": False})

    def validate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Validation:
        return self._validation(self._features_and_logits(data, compute)[1], data)

    def validate_teacher(self, teacher: TeacherOutputs, data: TrainingData, recipe: Recipe) -> Validation:
        return self._validation(teacher.logits(data.val), data)

    def _validation(self, logits: torch.Tensor, data: TrainingData) -> Validation:
        """Two models are compared by whether they rank all of a photo's labels first, which needs no thresholds."""
        labels = data.targets[data.val]
        scores = logits.sigmoid().numpy()
        ranks_first = np.where(labels == 1, scores, 2).min(1) > np.where(labels == 1, -1, scores).max(1)
        return Validation(Validation.of(self.decision.is_right(scores, labels)).top1, ranks_first)

    def calibrate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Calibration:
        labels, (features, logits) = data.targets[data.val], self._features_and_logits(data, compute, as_validated=True)
        temperature, shift = fit_sigmoid(logits, torch.from_numpy(labels))
        self.classifier.head.bias.data += shift
        val = Outputs(((logits + shift) / temperature).sigmoid().numpy(), features)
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
        return Deployed(self.classifier, temperature, is_multilabel=True)

    def diagnose(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        return {}

    def doubt_labels(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        return {}

    def analyse(self, answers: ValidationAnswers, scorer: Scorer, diagnostics: dict[str, Any]) -> dict[str, Any]:
        return class_sections(answers)
