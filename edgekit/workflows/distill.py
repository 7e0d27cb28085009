"""`edgekit distill`: photos in, a trained student out."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from edgekit import team
from edgekit.data.cache import fingerprint
from edgekit.data.dataset import TrainingData, load_few_shot_data, load_training_data
from edgekit.data.pixels import file_identity
from edgekit.models.backbones import find_source
from edgekit.models.classifier import Classifier
from edgekit.progress import progress
from edgekit.reporting.records import REPORT, discard_stale_report
from edgekit.runtime.documents import RUN_FILE
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.notes import log
from edgekit.runtime.staging import claimed, vacant_names
from edgekit.settings.loading import merged
from edgekit.settings.recipe import Recipe, load_recipe
from edgekit.training.checkpoints import RESUME_FOLDER, Checkpoint
from edgekit.training.compute import keep_freed_memory, pick_device
from edgekit.training.jobs import DistillationJob, EpisodicJob
from edgekit.training.runs import RUNS_FOLDER, Run
from edgekit.training.teacher_plans import TeacherPlan, plan_teacher
from edgekit.training.tracking import TENSORBOARD_FOLDER, check_tensorboard, log_last_epoch
from edgekit.workflows.budget import choose_student, milliseconds

_UNFINISHED = (RESUME_FOLDER, TENSORBOARD_FOLDER)
_ROOM_FOR_CROPS = 1.4  # the cached side over the student's


@dataclass(frozen=True)
class DistillResult:
    run: Path
    report: Path | None
    classes: list[str]
    student: str
    size: int
    val_top1: float  # percent
    val_episodes: str | None  # such as "5-way 1-shot", where `val_top1` is of episodes of unseen classes
    val_count: int
    train_count: int
    unlabeled_count: int
    skipped: int  # unreadable files
    copies: int  # of validation or test photos, left out of training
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
    unlabeled: str | Path | None = None,
    latency: str | float | None = None,
    target: str | None = None,
    device: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    started: float | None = None,
) -> DistillResult:
    """Trains a teacher on `data`, class folders or a CSV of labels, distills a student from it, and writes a run.

    `teacher="none"` trains the student alone. `overrides` maps recipe keys, such as "train.lr", to values.
    `unlabeled` is a folder of more photos, which the teacher labels.
    With `latency`, such as "2ms", timings for `target`, here or on `device`, choose the student and its size.
    `started` is the `time.monotonic()` from which `minutes` counts; by default, this call.
    """
    started = monotonic() if started is None else started
    if epochs is not None and minutes is not None:
        raise EdgekitError("Give --epochs or --minutes, not both.")
    named: dict[str, Any] = {
        "data.path": data,
        "data.unlabeled": unlabeled,
        "teacher.model": teacher,
        "student.model": student,
        "student.size": size,
    }
    named |= {"train.epochs": epochs, "train.minutes": minutes, "seed": seed}
    named |= {"budget.ms": None if latency is None else milliseconds(latency)}
    named |= {"budget.target": target, "budget.device": device}
    changes: dict[str, Any] = {"train.minutes": None} if epochs is not None else {}
    changes |= overrides or {}
    changes |= {key: str(v) if isinstance(v, Path) else v for key, v in named.items() if v is not None}
    settings = load_recipe(recipe, changes)
    if settings.train.tensorboard:
        check_tensorboard()
    root = Path(settings.data.path or "data").expanduser()
    name = Path(os.path.normpath((root.parent if root.is_file() else root).absolute())).name
    folders = vacant_names(RUNS_FOLDER / name, RUN_FILE, _UNFINISHED) if out is None else iter([Path(out)])
    with team.joined():
        while folder := team.from_leader(lambda: next(folders, None)):
            with ExitStack() as held:
                team.from_leader(partial(held.enter_context, claimed(folder, RUN_FILE, force, _UNFINISHED)))
                if settings.budget.ms:
                    given = merged({}, changes).get("student", {})
                    choice = team.from_leader(partial(choose_student, root, settings, given, folder / RESUME_FOLDER))
                    settings = load_recipe(recipe, changes | choice)
                if result := _distill(root, folder, settings, started, force and out is not None):
                    return result
    raise EdgekitError(
        f"{out} holds an unfinished run with other photos or settings. "
        "Repeat that command to resume it, choose another --out, or add --force to start anew."
    )


def _distill(root: Path, folder: Path, recipe: Recipe, started: float, may_restart: bool) -> DistillResult | None:
    """None if the folder is taken by another unfinished run."""
    deadline = started + 60 * recipe.train.minutes if recipe.train.minutes else None
    device, student = pick_device(recipe.train.device), recipe.student
    source = find_source("student", student.model, student.weights, student.attention, student.pool)
    plan = plan_teacher(recipe, device)
    keep_freed_memory()
    data = _load_data(root, recipe, plan)
    log.info(
        "%d classes, %d training and %d validation photos; on %s",
        len(data.classes),
        len(data.train),
        len(data.val),
        device,
    )

    torch.manual_seed(recipe.seed)
    model = Classifier(source, student.size, len(data.classes))  # before the teacher, so that a mistake shows at once
    add_report = partial(_add_report, folder) if recipe.report else None
    job = (EpisodicJob if recipe.is_episodic else DistillationJob)(
        model, data, recipe, plan, device, deadline, add_report
    )
    unplaced = recipe.model_dump(
        exclude={"data": {"path", "unlabeled"}, "train": {"tensorboard"}, "description": True, "report": True}
    )
    key = fingerprint(unplaced, data.key, job.key, file_identity(Path(source.weights)))
    checkpoint = Checkpoint(folder, key, partial(log_last_epoch, folder) if recipe.train.tensorboard else None)
    if checkpoint.has_stranger():
        if not may_restart:
            return None
        checkpoint.discard()
    job.run(checkpoint)
    team.from_leader(lambda: discard_stale_report(folder, Run(folder).id))
    seconds, metrics = monotonic() - started, team.from_leader(lambda: Run(folder).metrics)
    if recipe.train.minutes and seconds > 1.05 * 60 * recipe.train.minutes:
        log.warning("This took %.0f s: loading and decoding alone nearly filled --minutes. Allow more time.", seconds)
    teacher = metrics["teacher"] or {}
    return DistillResult(
        run=folder,
        report=folder / REPORT if recipe.report and (folder / REPORT).exists() else None,
        classes=data.classes + data.val_classes,
        student=source.name,
        size=student.size,
        val_top1=metrics["val_top1"],
        val_episodes=metrics.get("val_episodes"),
        val_count=len(data.val),
        train_count=len(data.train),
        unlabeled_count=len(data.unlabelled),
        copies=len(data.copies),
        skipped=len(data.unreadable),
        teacher=teacher.get("name"),
        teacher_val_top1=teacher.get("val_top1"),
        teacher_dismissed_after=metrics["teacher_dismissed_after"],
        epochs=metrics["epochs"][-1]["number"],
        seconds=round(seconds, 1),
    )


def _add_report(folder: Path, staging: Path) -> None:
    from edgekit.reporting.analysis import write_report

    try:
        with progress("Report", 1):
            write_report(Run(staging), folder)
    except OSError:
        raise
    except Exception as error:  # an unusual student must not cost its run
        log.warning("There is no report (%s). `edgekit report` tries again.", first_line(error))


def _load_data(root: Path, recipe: Recipe, plan: TeacherPlan | None) -> TrainingData:
    teacher_side = plan.size if plan and not recipe.is_episodic else 0
    stored_side = max(round(recipe.student.size * _ROOM_FOR_CROPS), teacher_side)
    load = load_training_data if recipe.method == "distill" else load_few_shot_data
    return load(root, recipe.preprocessing, stored_side, recipe.data, recipe.seed)
