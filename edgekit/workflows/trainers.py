"""The ways in which `distill` trains a task's model: by distillation, on episodes, or in closed form."""

from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, cast

import torch

from edgekit import distributed
from edgekit.data.dataset import TrainingData
from edgekit.data.loading import with_preprocessing
from edgekit.data.splits import balanced_sample
from edgekit.evaluation.metrics import Validation
from edgekit.models.backbones import RANDOM
from edgekit.models.classifier import Classifier, placed
from edgekit.models.heads import fit_whitening
from edgekit.models.sources import find_source
from edgekit.progress import progress
from edgekit.reporting.diagnostics import diagnose, mask_pictures
from edgekit.runs.document import Metrics, TeacherRecord
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.settings.loading import merged
from edgekit.settings.methods import METHODS
from edgekit.settings.recipe import Recipe
from edgekit.tasks.base import Task
from edgekit.tasks.fewshot.task import FewShot
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.episodic import EpisodicTraining
from edgekit.training.inference import Inference, apply, model_inputs
from edgekit.training.saliency import foreground_masks
from edgekit.training.screening import Screening
from edgekit.training.student import StudentTraining, learning_rate
from edgekit.training.teacher.fitting import TeacherFitting
from edgekit.training.teacher.outputs import TeacherOutputs
from edgekit.training.teacher.plans import TeacherPlan
from edgekit.training.transformer import TransformerTraining, for_last_blocks, tunes_last_blocks

_PHOTOS_FOR_WHITENING = 1500
_RELEARNING_RATE = 4  # times the recipe's learning rate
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

    def with_recipe(self, recipe: Recipe) -> "TrainingJob":
        preprocessing = replace(self.data.preprocessing, margin=recipe.preprocessing.margin)
        return replace(self, recipe=recipe, data=with_preprocessing(self.data, preprocessing))

    @property
    def student_may_know_photos(self) -> bool:
        """A checkpoint with as many classes as the data has probably trained on it."""
        head = self.task.classifier.source.head
        return head is not None and len(head.bias) == len(self.data.classes)

    def validate(self, compute: Compute) -> Validation:
        return self.task.validate(self.data, self.recipe, compute)

    def diagnose(self, teacher: TeacherOutputs | None) -> dict[str, Any]:
        if not self.recipe.report:
            return {}
        return distributed.on_main_process(lambda: diagnose(self.task, self.data, teacher, self.recipe))

    def metrics(self, history: History, val_top1: float, teacher: TeacherRecord | None = None) -> Metrics:
        return Metrics(
            val_top1=val_top1,
            val_count=len(self.data.val),
            val_held_out=not (self.student_may_know_photos and self.data.val_was_set_aside),
            train_count=len(self.data.train),
            unlabelled_count=len(self.data.unlabelled),
            epochs=history.epochs,
            teacher=teacher,
            teacher_dismissed_after=history.teacher_dismissed_after,
        )


class Trained(NamedTuple):
    job: TrainingJob  # with the settings that were used in the end
    metrics: Metrics
    diagnostics: dict[str, Any]


def train(job: TrainingJob) -> Trained:
    if job.recipe.on_episodes:
        return _train_on_episodes(job)
    if job.recipe.method == "fewshot" and job.plan is None:
        return _whiten_embedding(job)
    return _train_by_distillation(job)


def _whiten_embedding(job: TrainingJob) -> Trained:
    """The student is the teacher itself. Training on the base classes would cost what it knows of others."""
    data, student = job.data, placed(job.task.classifier, job.device).eval()
    rows = balanced_sample(data.train, data.labels, max(_PHOTOS_FOR_WHITENING, 4 * len(data.classes)))
    compute = pick_compute(job.device, job.recipe.train.precision)
    with progress("Embedding the base classes", 1):
        features = apply(student.features, partial(model_inputs, data, job.device), rows, compute)
    whitening = torch.nn.Linear(features.shape[1], features.shape[1])
    fit_whitening(whitening, features, torch.from_numpy(data.labels[rows]))
    job.task.use_projection(whitening.to(job.device))
    top1 = job.validate(Compute(job.device)).top1
    return Trained(job, job.metrics(History(), top1), {})


def _train_by_distillation(job: TrainingJob) -> Trained:
    fitting = TeacherFitting(job.data, Inference(job.device, job.recipe.train.precision))
    job = replace(job, plan=_plan_within_budget(job, fitting))
    job = _adapted(job, fitting) if job.recipe.adapt and METHODS[job.recipe.method].offers("adapt") else job
    is_gentle = tunes_last_blocks(job.task.classifier, job.recipe)
    job = job.with_recipe(for_last_blocks(job.recipe)) if is_gentle else job
    teacher, record, validation = fitting.fit(job.plan) if job.plan else None, None, None
    if teacher:
        plan, validation = teacher.plan, job.task.validate_teacher(teacher, job.data, job.recipe)
        record = TeacherRecord(plan.name, plan.size, plan.tune_epochs, validation.top1)
        log.info("Teacher: validation %.1f%%", validation.top1)
    diagnostics = job.diagnose(teacher)  # now, so that a time budget counts it
    training = (TransformerTraining if is_gentle else StudentTraining)(
        job.task.classifier, job.data, teacher, job.recipe, job.device
    )
    if teacher:
        job.task.use_projection(training.method.to_features)
    history = training.run(job.checkpoint, job.deadline, job.validate, validation)
    job.task.train_features = training.final_features
    if job.recipe.report:
        judge = teacher if history.teacher_dismissed_after is None else None
        diagnostics |= job.task.doubt_labels(job.data, judge, job.recipe)
    return Trained(job, job.metrics(history, history.epochs[-1].val_top1 or 0.0, record), diagnostics)


def _train_on_episodes(job: TrainingJob) -> Trained:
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
    return Trained(job, job.metrics(history, best), {} if masks is None else {"masks": mask_pictures(masks, job.data)})


def _adapted(job: TrainingJob, fitting: TeacherFitting) -> TrainingJob:
    """Leaves out the augmentations and the teacher that the photos speak against."""
    job = _for_whole_frames(job) if job.data.needs_whole_frame else job
    recipe, data, plan = job.recipe, job.data, job.plan
    if not Screening.is_possible(data):
        return job
    screening = Screening(
        placed(job.task.classifier, job.device), data, pick_compute(job.device, recipe.train.precision)
    )
    misses = recipe.student.weights != RANDOM and screening.misses_the_classes(None)
    takes_views = misses or not tunes_last_blocks(job.task.classifier, recipe)
    changes: dict[str, Any] = {"adapt": False}
    changes["augment"] = screening.harmful_augmentations(recipe.augment) if takes_views else {"flip": False}
    if misses:
        if recipe.augment.flip and "flip" not in changes["augment"]:
            log.warning("No probe can show that mirroring keeps these classes apart, so training does without it.")
            changes["augment"]["flip"] = False
        is_useless = plan is None or screening.misses_the_classes(fitting.untuned_features(plan, screening.rows))
        if is_useless and recipe.teacher.dismiss:
            changes = merged(changes, _without_pretrained_knowledge(recipe, job.task.classifier))
    recipe = recipe.changed(distributed.on_main_process(lambda: changes))
    if plan and recipe.teacher.model is None:
        log.warning(
            "The teacher does not tell these classes apart either, so it and any unlabelled photos are left out."
        )
        plan, data = None, replace(data, unlabelled=data.unlabelled[:0])
    if recipe.augment.min_crop == 1 != job.recipe.augment.min_crop:  # the margin is there to match cropped views
        recipe = recipe.changed({"data.margin": 0})
    return replace(job, data=data, plan=plan).with_recipe(recipe)


def _for_whole_frames(job: TrainingJob) -> TrainingJob:
    log.info("What decides a label may be small, so no view is cropped or mixed with another.")
    local = job.recipe.losses.local if job.data.is_multilabel else 0  # with one label, it asks that of every place
    return job.with_recipe(job.recipe.changed({"augment": {"min_crop": 1, "cutmix": 0}, "losses.local": local}))


def _without_pretrained_knowledge(recipe: Recipe, student: Classifier) -> dict[str, Any]:
    """For classes that pretraining ignores, such as left and right, the student must learn new features."""
    log.warning("Pretrained features miss these classes, so all layers train, at a higher rate and without CutMix.")
    return {
        "teacher.model": None,
        "data.unlabeled": None,
        "losses": {"ce": recipe.losses.ce or 1, "local": 0},
        "student.freeze": False,
        "augment.cutmix": 0,
        "train.lr": _RELEARNING_RATE * learning_rate(recipe.train, student),
    }


def _plan_within_budget(job: TrainingJob, fitting: TeacherFitting) -> TeacherPlan | None:
    if (plan := job.plan) is None or job.deadline is None:
        return plan
    seconds = _TEACHER_SHARE * (job.deadline - monotonic())
    chosen = job.checkpoint.remembered(lambda: _affordable(job, fitting.affordable(plan, seconds)))
    return replace(plan, **chosen) if chosen else None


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
