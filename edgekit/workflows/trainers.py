"""The two ways in which `distill` trains a task's model: by distillation, and on episodes."""

from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, NamedTuple, cast

import torch

from edgekit import distributed
from edgekit.data.dataset import TrainingData
from edgekit.evaluation.metrics import Validation
from edgekit.models.backbones import find_source
from edgekit.models.classifier import Classifier
from edgekit.reporting.diagnostics import diagnose, mask_pictures
from edgekit.runs.document import Metrics, TeacherRecord
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.settings.recipe import Recipe
from edgekit.tasks.base import Task
from edgekit.tasks.fewshot.task import FewShot
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.compute import Compute
from edgekit.training.episodic import EpisodicTraining
from edgekit.training.saliency import foreground_masks
from edgekit.training.student import StudentTraining
from edgekit.training.teacher.fitting import TeacherFitting
from edgekit.training.teacher.outputs import TeacherOutputs
from edgekit.training.teacher.plans import TeacherPlan

_TEACHER_SHARE = 0.5  # the most of a time budget that the teacher may take


@dataclass(frozen=True)
class TrainingJob:
    task: Task
    data: TrainingData
    recipe: Recipe
    plan: TeacherPlan | None
    device: torch.device
    checkpoint: Checkpoint
    deadline: float | None  # on the monotonic clock

    def validate(self, compute: Compute) -> Validation:
        return self.task.validate(self.data, self.recipe, compute)

    def diagnose(self, teacher: TeacherOutputs | None) -> dict[str, Any]:
        if not self.recipe.report:
            return {}
        return distributed.on_main_process(lambda: diagnose(self.task, self.data, teacher, self.recipe.seed))

    def metrics(self, history: History, val_top1: float, teacher: TeacherRecord | None = None) -> Metrics:
        return Metrics(
            val_top1=val_top1,
            val_count=len(self.data.val),
            train_count=len(self.data.train),
            unlabelled_count=len(self.data.unlabelled),
            epochs=history.epochs,
            teacher=teacher,
            teacher_dismissed_after=history.teacher_dismissed_after,
        )


class Trained(NamedTuple):
    metrics: Metrics
    diagnostics: dict[str, Any]


def train_by_distillation(job: TrainingJob) -> Trained:
    teacher, record, validation = _fitted_teacher(job), None, None
    if teacher:
        plan, validation = teacher.plan, job.task.validate_teacher(teacher, job.data, job.recipe)
        record = TeacherRecord(plan.name, plan.size, plan.tune_epochs, validation.top1)
        log.info("Teacher: validation %.1f%%", validation.top1)
    diagnostics = job.diagnose(teacher) if teacher else None  # now, so that a time budget counts it
    training = StudentTraining(job.task.classifier, job.data, teacher, job.recipe, job.device)
    if teacher:
        job.task.use_projection(training.method.to_features)
    history = training.run(job.checkpoint, job.deadline, job.validate, validation)
    return Trained(job.metrics(history, history.epochs[-1].val_top1 or 0.0, record), diagnostics or job.diagnose(None))


def train_on_episodes(job: TrainingJob) -> Trained:
    recipe, student, peer, masks = job.recipe, job.task.classifier, None, None
    if recipe.needs_masks:
        source = find_source("peer", recipe.rsad.peer, recipe.student.weights) if recipe.rsad.peer else student.source
        peer = FewShot.untrained(Classifier(source, student.size, len(job.data.classes)), recipe).model
        masks = foreground_masks(job.data, recipe, job.plan, job.device)
    training = EpisodicTraining(
        cast(FewShot, job.task).model, peer, masks, job.data, recipe, device=job.device, validate=job.validate
    )
    history = training.run(job.checkpoint, job.deadline)
    best = max(epoch.val_top1 or 0.0 for epoch in history.epochs)
    return Trained(job.metrics(history, best), {} if masks is None else {"masks": mask_pictures(masks, job.data)})


def _fitted_teacher(job: TrainingJob) -> TeacherOutputs | None:
    if (plan := job.plan) is None:
        return None
    fitting = TeacherFitting(job.data, job.device, job.recipe.train.precision)
    if job.deadline is None:
        return fitting.fit(plan)
    seconds = _TEACHER_SHARE * (job.deadline - monotonic())
    chosen = job.checkpoint.remembered(lambda: _affordable(job, fitting.affordable(plan, seconds)))
    return fitting.fit(replace(plan, **chosen)) if chosen else None


def _affordable(job: TrainingJob, fitted: TeacherPlan | None) -> dict[str, Any]:
    """What a time budget changes in the teacher's plan. Empty if it leaves the teacher out."""
    if fitted is None and (len(job.data.unlabelled) or not job.recipe.losses.weights_without_teacher()):
        raise EdgekitError("No pass of the teacher fits into half of --minutes, and this job needs one. Allow more.")
    if fitted is None:
        log.warning("No pass of the teacher fits into half the time, so the student trains alone.")
        return {}
    if fitted != job.plan:
        log.info("To fit the time, the teacher runs at %d px and tunes for %d epochs", fitted.size, fitted.tune_epochs)
    return {"size": fitted.size, "tune_epochs": fitted.tune_epochs}
