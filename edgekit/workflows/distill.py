"""`edgekit distill`: photos in, a trained student out."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from edgekit.data.cache import fingerprint
from edgekit.data.dataset import TrainingData, load_training_data
from edgekit.data.outputs import claimed, numbered_names
from edgekit.models.backbones import find_source
from edgekit.models.classifier import Classifier
from edgekit.progress import log
from edgekit.runtime.documents import RUN_FILE
from edgekit.runtime.errors import EdgekitError
from edgekit.settings.recipe import Recipe, load_recipe
from edgekit.training.checkpoints import RESUME_FOLDER, Checkpoint
from edgekit.training.compute import keep_freed_memory, pick_device
from edgekit.training.metrics import top1
from edgekit.training.runs import RUNS_FOLDER, Run, save_run
from edgekit.training.student import StudentTraining
from edgekit.training.teacher_plans import TeacherPlan, plan_teacher
from edgekit.training.teaching import Classroom, Lessons

_ROOM_FOR_CROPS = 1.4  # the cached side over the student's
_TEACHER_SHARE = 0.5  # the most of a time budget that the teacher may take


@dataclass(frozen=True)
class DistillResult:
    run: Path
    classes: list[str]
    student: str
    size: int
    val_top1: float  # percent
    val_count: int
    train_count: int
    skipped: int  # unreadable files
    teacher: str | None
    teacher_val_top1: float | None
    teacher_dismissed_after: int | None  # the epoch after which the student had overtaken it
    epochs: int
    seconds: float


def distill(
    data: str | Path | None = None,
    *,
    out: str | Path | None = None,
    recipe: str | Path = "default",
    teacher: str | Path | None = None,
    student: str | Path | None = None,
    size: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    started: float | None = None,
) -> DistillResult:
    """Trains a teacher on the class folders in `data`, distills a student from it, and writes a run.

    `teacher="none"` trains the student alone. `overrides` maps recipe keys, such as "train.lr", to values.
    `started` is the `time.monotonic()` from which `minutes` counts; by default, this call.
    """
    started = monotonic() if started is None else started
    if epochs is not None and minutes is not None:
        raise EdgekitError("Give --epochs or --minutes, not both.")
    named: dict[str, Any] = {
        "data.path": data,
        "teacher.model": teacher,
        "student.model": student,
        "student.size": size,
    }
    named |= {"train.epochs": epochs, "train.minutes": minutes, "seed": seed}
    changes: dict[str, Any] = {"train.minutes": None} if epochs is not None else {}
    changes |= overrides or {}
    changes |= {key: str(v) if isinstance(v, Path) else v for key, v in named.items() if v is not None}
    settings = load_recipe(recipe, changes)
    root = Path(settings.data.path or "data").expanduser()
    name = Path(os.path.normpath(root.absolute())).name
    free = (path for path in numbered_names(RUNS_FOLDER / name) if not (path / RUN_FILE).exists())
    for folder in free if out is None else [Path(out)]:
        with claimed(folder, force, unfinished=RESUME_FOLDER):
            if result := _distill(root, folder, settings, started, force and out is not None):
                return result
    raise EdgekitError(
        f"{out} holds an unfinished run with other photos or settings. "
        "Repeat that command to resume it, choose another --out, or add --force to start anew."
    )


def _distill(root: Path, folder: Path, recipe: Recipe, started: float, may_restart: bool) -> DistillResult | None:
    """None if the folder is taken by another unfinished run."""
    deadline = started + 60 * recipe.train.minutes if recipe.train.minutes else None
    device = pick_device(recipe.train.device)
    source = find_source("student", recipe.student.model, recipe.student.weights)
    plan = plan_teacher(recipe, device)
    keep_freed_memory()
    size = recipe.student.size
    stored_side = max(round(size * _ROOM_FOR_CROPS), plan.size if plan else 0)
    data = load_training_data(root, recipe.preprocessing, stored_side, recipe.data.val_fraction, recipe.seed)
    log.info(
        "%d classes, %d training and %d validation photos; on %s",
        len(data.classes),
        len(data.train),
        len(data.val),
        device,
    )

    torch.manual_seed(recipe.seed)
    model = Classifier(source, size, len(data.classes))  # before the teacher, so that a mistake shows at once
    classroom = Classroom(data, device, recipe.train.precision)
    if plan and deadline is not None:
        plan = _fitted_to_budget(plan, classroom, _TEACHER_SHARE * (deadline - monotonic()))
    unplaced = recipe.model_dump(exclude={"data": {"path"}, "description": True})
    checkpoint = Checkpoint(folder, fingerprint(unplaced, data.key, plan and plan.key))
    if checkpoint.has_stranger():
        if not may_restart:
            return None
        checkpoint.discard()
    lessons = classroom.teach(plan) if plan else None
    teacher_top1 = _teacher_accuracy(lessons, data) if lessons else None

    history = StudentTraining(model, data, lessons, recipe, device).run(checkpoint, deadline)
    teacher = plan and {"name": plan.name, "size": plan.size, "tune_epochs": plan.tune_epochs, "val_top1": teacher_top1}
    save_run(folder, model, data, recipe, {**asdict(history), "teacher": teacher, "train_count": len(data.train)})
    checkpoint.discard()
    seconds = monotonic() - started
    if recipe.train.minutes and seconds > 1.05 * 60 * recipe.train.minutes:
        log.warning("This took %.0f s: loading and decoding alone nearly filled --minutes. Allow more time.", seconds)
    return DistillResult(
        run=folder,
        classes=data.classes,
        student=source.name,
        size=size,
        val_top1=Run(folder).metrics["val_top1"],
        val_count=len(data.val),
        train_count=len(data.train),
        skipped=len(data.unreadable),
        teacher=plan.name if plan else None,
        teacher_val_top1=teacher_top1,
        teacher_dismissed_after=history.teacher_dismissed_after,
        epochs=len(history.epochs),
        seconds=round(seconds, 1),
    )


def _fitted_to_budget(plan: TeacherPlan, classroom: Classroom, seconds: float) -> TeacherPlan | None:
    fitted = classroom.affordable(plan, seconds)
    if fitted is None:
        log.warning("No pass of the teacher fits into half the time, so the student trains alone.")
    elif fitted != plan:
        log.info(
            "To fit the time, the teacher runs at %d px with %d epochs of fine-tuning", fitted.size, fitted.tune_epochs
        )
    return fitted


def _teacher_accuracy(lessons: Lessons, data: TrainingData) -> float:
    accuracy = top1(lessons.logits[data.val], torch.from_numpy(data.labels[data.val]))
    log.info("Teacher: validation %.1f%%", accuracy)
    return accuracy
