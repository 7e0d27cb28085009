"""From a new student and its data to a written run: by distillation, or on episodes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from edgekit import team
from edgekit.data.dataset import TrainingData
from edgekit.methods import HEADS
from edgekit.methods.episodic import FewShotModel
from edgekit.methods.protonet import CosineHead
from edgekit.models.backbones import find_source
from edgekit.models.classifier import Classifier
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.notes import log
from edgekit.settings.recipe import Recipe
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.episodic import EpisodicTraining
from edgekit.training.fewshot_metrics import embedding_accuracy
from edgekit.training.findings import mask_pictures, student_suspects, teacher_findings, teacher_suspects
from edgekit.training.metrics import top1
from edgekit.training.saliency import foreground_masks
from edgekit.training.saving import Destination, save_few_shot_run, save_run
from edgekit.training.student import StudentTraining
from edgekit.training.teacher_plans import TeacherPlan
from edgekit.training.teaching import Classroom, Lessons

_TEACHER_SHARE = 0.5  # the most of a time budget that the teacher may take


@dataclass
class _Job:
    student: Classifier
    data: TrainingData
    recipe: Recipe
    plan: TeacherPlan | None
    device: torch.device
    deadline: float | None
    add_report: Callable[[Path], None] | None
    key: str | None = None  # stands for what the job uses beside the recipe and the photos

    def _metrics(self, history: History, teacher: dict[str, Any] | None) -> dict[str, Any]:
        counts = {"train_count": len(self.data.train), "unlabelled_count": len(self.data.unlabelled)}
        return {**asdict(history), "teacher": teacher, **counts}


@dataclass
class DistillationJob(_Job):
    def __post_init__(self) -> None:
        self._classroom = Classroom(self.data, self.device, self.recipe.train.precision)
        if self.plan and self.deadline is not None:
            plan, seconds = self.plan, _TEACHER_SHARE * (self.deadline - monotonic())
            self.plan = team.from_leader(lambda: self._fitted_to_budget(plan, seconds))
        self.key = self.plan.key if self.plan else None

    def run(self, checkpoint: Checkpoint) -> None:
        lessons = self._classroom.teach(self.plan) if self.plan else None
        teacher = self._describe(lessons) if lessons else None
        findings = team.from_leader(lambda: self._findings(lessons)) if lessons and self.add_report else {}
        training = StudentTraining(self.student, self.data, lessons, self.recipe, self.device)
        history = training.run(checkpoint, self.deadline)
        metrics = {**self._metrics(history, teacher), "val_top1": history.epochs[-1]["val_top1"]}
        if self.add_report and not lessons:
            preprocessing = self.recipe.preprocessing
            findings = {"suspects": team.from_leader(lambda: student_suspects(self.student, self.data, preprocessing))}
        out = Destination(checkpoint.run, findings, self.add_report)
        if self.data.val_classes:
            model = training.few_shot_model()
            team.from_leader(lambda: save_few_shot_run(out, model, self.data, self.recipe, metrics))
        else:
            team.from_leader(lambda: save_run(out, self.student, self.data, self.recipe, metrics))

    def _findings(self, lessons: Lessons) -> dict[str, Any]:
        return {
            "teacher": teacher_findings(lessons.classifier(self.data.classes), self.data, self.recipe.seed),
            "suspects": [] if self.data.val_classes else teacher_suspects(lessons.logits, self.data),
        }

    def _fitted_to_budget(self, plan: TeacherPlan, seconds: float) -> TeacherPlan | None:
        fitted = self._classroom.affordable(plan, seconds)
        if fitted is None and (self.data.val_classes or len(self.data.unlabelled)):
            raise EdgekitError(
                "No pass of the teacher fits into half of --minutes, and this job needs one. Allow more."
            )
        if fitted is None:
            log.warning("No pass of the teacher fits into half the time, so the student trains alone.")
        elif fitted != plan:
            log.info(
                "To fit the time, the teacher runs at %d px with %d epochs of fine-tuning",
                fitted.size,
                fitted.tune_epochs,
            )
        return fitted

    def _describe(self, lessons: Lessons) -> dict[str, Any]:
        data, plan = self.data, lessons.plan
        if data.val_classes:
            features, head = lessons.features(data.val).numpy(), CosineHead(self.student.map_shape, None)
            accuracy = embedding_accuracy(features, head, data, self.recipe.episodes, self.device)
        else:
            accuracy = top1(lessons.answers(data.val), torch.from_numpy(data.labels[data.val]))
        log.info("Teacher: validation %.1f%%", accuracy)
        return {"name": plan.name, "size": plan.size, "tune_epochs": plan.tune_epochs, "val_top1": accuracy}


@dataclass
class EpisodicJob(_Job):
    def __post_init__(self) -> None:
        recipe, student = self.recipe, self.student
        self._model, self._peer, self._masks = self._with_head(student), None, None
        if recipe.needs_masks:
            source = (
                find_source("peer", recipe.rsad.peer, recipe.student.weights) if recipe.rsad.peer else student.source
            )
            self._peer = self._with_head(Classifier(source, student.size, len(self.data.classes)))
            self._masks, self.key = foreground_masks(self.data, recipe, self.plan, self.device)

    def run(self, checkpoint: Checkpoint) -> None:
        training = EpisodicTraining(self._model, self._peer, self._masks, self.data, self.recipe, self.device)
        history = training.run(checkpoint, self.deadline)
        best = max(epoch.get("val_top1", 0) for epoch in history.epochs)
        metrics = {**self._metrics(history, None), "val_top1": best}
        findings = {} if self._masks is None else {"masks": mask_pictures(self._masks, self.data)}
        out = Destination(checkpoint.run, findings, self.add_report)
        team.from_leader(lambda: save_few_shot_run(out, self._model, self.data, self.recipe, metrics))

    def _with_head(self, classifier: Classifier) -> FewShotModel:
        method = self.recipe.method
        return FewShotModel(classifier, HEADS[method](classifier.map_shape, getattr(self.recipe, method, None)))
