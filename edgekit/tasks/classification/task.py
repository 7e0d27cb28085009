"""The classification task."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from edgekit.data.dataset import TrainingData
from edgekit.data.sample import TRAIN_SAMPLE, Sample
from edgekit.data.splits import balanced_sample
from edgekit.evaluation.calibration import fit_temperature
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
from edgekit.tasks.base import Calibration, Task
from edgekit.tasks.classification.analysis import class_sections, heat_section
from edgekit.tasks.classification.diagnostics import diagnose_alone, diagnose_with_teacher
from edgekit.tasks.classification.prototypes import classifier_support
from edgekit.tasks.classification.scarce_photos import add_validation_photos
from edgekit.tasks.evidence import Evidence, ViewSettings
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.inference import apply, embed, model_inputs
from edgekit.training.teacher.outputs import TeacherOutputs


class Classification(Task):
    name = "classification"

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = self.model = classifier

    @classmethod
    def untrained(cls, classifier: Classifier, recipe: Recipe) -> Self:
        return cls(classifier)

    @classmethod
    def restored(cls, source: Source, size: Size, class_count: int, settings: dict[str, Any]) -> Self:
        return cls(Classifier(source, size, class_count))

    def validate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Validation:
        logits = embed(lambda images: self.classifier(images).logits, data.val_pixels, compute)
        return Validation.of(self.decision.is_right(logits, data.labels[data.val]))

    def validate_teacher(self, teacher: TeacherOutputs, data: TrainingData, recipe: Recipe) -> Validation:
        return Validation.of(teacher.answers(data.val) == data.labels[data.val])

    def calibrate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Calibration:
        student, sample = self.classifier, Sample.of(data, recipe.seed)
        features = embed(student.features, sample.val_pixels, compute)
        logits = student.head(torch.from_numpy(features).to(compute.device)).detach().cpu()
        temperature = fit_temperature(logits, torch.from_numpy(sample.val_labels))
        val = Outputs((logits / temperature).softmax(1).numpy(), features)
        regains = recipe.train.use_validation and data.is_scarce
        count = len(data.train) if regains else max(TRAIN_SAMPLE, 4 * len(data.classes))
        rows = balanced_sample(data.train, data.labels, count)
        quick = pick_compute(compute.device, recipe.train.precision)  # rounding averages out in a prototype
        embeddings = apply(student.features, partial(model_inputs, data, compute.device), rows, quick)
        support = classifier_support(embeddings.numpy(), data.labels[rows], val)
        calibration = Calibration(temperature, support, fit_unknown(val, Scorer(support)))
        if not regains:
            return calibration
        log.info(
            "Photos are scarce, so the last layer now learns from the validation photos too. No figure counts that."
        )
        update = add_validation_photos(
            student.head,
            temperature,
            train=(embeddings, torch.from_numpy(data.labels[rows])),
            val=(torch.from_numpy(features), torch.from_numpy(sample.val_labels)),
        )
        return replace(calibration, head_update=update)

    def deployed(self, temperature: float) -> Deployed:
        return Deployed(self.classifier, temperature)

    def evidence(self, sample: Sample, encoder: Runner, scorer: Scorer, views: ViewSettings) -> Evidence:
        return Evidence.gathered(sample, scorer, self.decision, views)

    def heat(self, pixels: Pixels, classes: Indices, support: Support) -> Floats:
        return classifier_heat(self.classifier, pixels, classes)

    def diagnose(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        if teacher:
            return diagnose_with_teacher(teacher, data, recipe.seed)
        return diagnose_alone(self.classifier, data, recipe.train.precision)

    def analyse(
        self, classes: list[str], sample: Sample, outputs: Outputs, scorer: Scorer, diagnostics: dict[str, Any]
    ) -> dict[str, Any]:
        teacher_heat = np.array(diagnostics.get("teacher", {}).get("heat", []))
        return class_sections(classes, sample, outputs) | heat_section(self.classifier, classes, sample, teacher_heat)
