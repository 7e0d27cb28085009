"""The classification task."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from edgekit.data.dataset import TrainingData
from edgekit.data.label_sets import label_lists
from edgekit.data.sample import SUSPECT_SAMPLE, TRAIN_SAMPLE, Sample
from edgekit.data.splits import balanced_sample
from edgekit.evaluation.calibration import fit_temperature
from edgekit.evaluation.class_figures import figures_of
from edgekit.evaluation.enrolment import fit_enrolment
from edgekit.evaluation.grad_cam import classifier_heat
from edgekit.evaluation.metrics import Validation
from edgekit.evaluation.open_set import fit_unknown
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.arrays import Floats, Indices, Outputs, Pixels
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.logs import log
from edgekit.runtime.scoring.support import Scorer, Support
from edgekit.settings.recipe import Recipe
from edgekit.settings.sizes import Size
from edgekit.tasks.base import Calibration, Task, ValidationAnswers
from edgekit.tasks.classification.analysis import class_sections, confusion_sections, heat_section
from edgekit.tasks.classification.diagnostics import (
    doubted_alone,
    doubted_with_teacher,
    teacher_heat,
)
from edgekit.tasks.classification.prototypes import classifier_support
from edgekit.tasks.classification.scarce_photos import add_validation_photos
from edgekit.tasks.evidence import Evidence, ViewSettings
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.inference import TrainFeatures, apply, embed, model_inputs
from edgekit.training.teacher.outputs import TeacherOutputs


class Classification(Task):
    name = "classification"

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = self.model = classifier
        self._validated: tuple[Compute, Floats] | None = None

    @classmethod
    def untrained(cls, classifier: Classifier, recipe: Recipe) -> Self:
        return cls(classifier)

    @classmethod
    def restored(cls, source: Source, size: Size, class_count: int, settings: dict[str, Any]) -> Self:
        return cls(Classifier(source, size, class_count))

    def validate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Validation:
        logits = self._features_and_logits(data, compute)[1].numpy()
        return Validation.of(self.decision.is_right(logits, data.labels[data.val]))

    def validate_teacher(self, teacher: TeacherOutputs, data: TrainingData, recipe: Recipe) -> Validation:
        return Validation.of(teacher.answers(data.val) == data.labels[data.val])

    def calibrate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Calibration:
        student, labels = self.classifier, data.labels[data.val]
        features, logits = self._features_and_logits(data, compute, as_validated=True)
        temperature = fit_temperature(logits, torch.from_numpy(labels))
        val = Outputs((logits / temperature).softmax(1).numpy(), features)
        regains = recipe.train.use_validation and data.is_scarce
        rows, embeddings = self._training_features(data, TRAIN_SAMPLE, recipe)
        support = fit_enrolment(classifier_support(embeddings.numpy(), data.labels[rows], val), val, labels)
        figures = figures_of(self.decision, data.classes, label_lists(labels), val.probabilities)
        calibration = Calibration(temperature, support, fit_unknown(val, Scorer(support)), figures=figures)
        if not regains:
            return calibration
        log.info(
            "Photos are scarce, so the last layer now learns from the validation photos too. No figure counts that."
        )
        update = add_validation_photos(
            student.head,
            temperature,
            train=(embeddings, torch.from_numpy(data.labels[rows])),
            val=(torch.from_numpy(features), torch.from_numpy(labels)),
        )
        return replace(calibration, head_update=update)

    def _features_and_logits(
        self, data: TrainingData, compute: Compute, as_validated: bool = False
    ) -> tuple[Floats, torch.Tensor]:
        """Of the validation photos. `as_validated` says that the backbone has not changed since `validate`."""
        if not (as_validated and self._validated and self._validated[0] == compute):
            self._validated = compute, embed(self.classifier.features, data.val_pixels, compute)
        features = self._validated[1]
        return features, self.classifier.head(torch.from_numpy(features).to(compute.device)).detach().cpu()

    def _training_features(self, data: TrainingData, count: int, recipe: Recipe) -> TrainFeatures:
        """Of about `count` photos, and of every class."""
        known, count = self.train_features, max(count, len(data.train) if data.is_scarce else 4 * len(data.classes))
        if known is None or len(np.setdiff1d(data.labels[data.train], data.labels[known.rows])):
            rows = balanced_sample(data.train, data.labels, count)
            quick = pick_compute(self.classifier.head.weight.device, recipe.train.precision)  # rounding averages out
            features = apply(self.classifier.features, partial(model_inputs, data, quick.device), rows, quick)
            known = self.train_features = TrainFeatures(rows, features)
        return TrainFeatures(known.rows[:count], known.features[:count])

    def deployed(self, temperature: float) -> Deployed:
        return Deployed(self.classifier, temperature)

    def evidence(self, sample: Sample, encoder: Runner, scorer: Scorer, views: ViewSettings) -> Evidence:
        return Evidence.gathered(sample, scorer, self.decision, views)

    def heat(self, pixels: Pixels, classes: Indices, support: Support) -> Floats:
        return classifier_heat(self.classifier, pixels, classes)

    def diagnose(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        return {"teacher": {"heat": teacher_heat(teacher, data, recipe.seed)}} if teacher else {}

    def doubt_labels(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        if teacher:
            return {"suspects": doubted_with_teacher(self.classifier, teacher, data, recipe.train.precision)}
        rows, features = self._training_features(data, SUSPECT_SAMPLE, recipe)
        return {"suspects": doubted_alone(self.classifier, rows[:SUSPECT_SAMPLE], features[:SUSPECT_SAMPLE], data)}

    def analyse(self, answers: ValidationAnswers, scorer: Scorer, diagnostics: dict[str, Any]) -> dict[str, Any]:
        heat = np.array(diagnostics.get("teacher", {}).get("heat", []))
        sections = class_sections(answers) | confusion_sections(answers)
        return sections | heat_section(self.classifier, answers.classes, answers.sample, heat)
