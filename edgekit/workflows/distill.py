"""`edgekit distill`: photos in, a trained student out."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import nn

from edgekit import distributed
from edgekit.data.dataset import announce
from edgekit.data.loading import SURVEYS, DataRequest
from edgekit.data.unpacking import Data, as_path, unpacked
from edgekit.evaluation.class_figures import ClassFigures
from edgekit.models.classifier import Classifier
from edgekit.models.foreign.libraries import model_name
from edgekit.reporting.records import REPORT, discard_stale_report
from edgekit.runs.document import Metrics
from edgekit.runs.reading import RUNS_FOLDER, Run, find_student
from edgekit.runs.saving import RUN_FILES, save_run
from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.storage.cache import cache_folder
from edgekit.runtime.storage.documents import RUN_FILE, is_run
from edgekit.runtime.storage.staging import RESUME_FOLDER, claimed, vacant_names
from edgekit.settings.loading import merged
from edgekit.settings.recipe import Recipe, load_recipe
from edgekit.settings.sizes import spelled
from edgekit.tasks import TASKS
from edgekit.training.checkpoints import Checkpoint
from edgekit.training.compute import keep_freed_memory, pick_device
from edgekit.training.teacher.plans import plan_teacher, with_own_head
from edgekit.training.tracking import TENSORBOARD_FOLDER, check_tensorboard, log_last_epoch
from edgekit.workflows.budgets.choice import budgeted_settings
from edgekit.workflows.budgets.latency import milliseconds
from edgekit.workflows.continuing import continued, earlier_sides, sides_of
from edgekit.workflows.trainers import TrainingJob, train

_UNFINISHED = (RESUME_FOLDER, TENSORBOARD_FOLDER)
_WITHOUT_EFFECT_ON_WEIGHTS = ("data.path", "data.unlabeled", "train.tensorboard", "description", "report")
_ROOM_FOR_CROPS = 1.4  # the cached side over the student's


@dataclass(frozen=True)
class DistillResult(ClassFigures):
    run: Path
    report: Path | None
    classes: list[str]
    labels_from: str
    student: str
    size: int | str  # such as 224, or "384x128"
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
    closer_recipe: str | None  # the tier that would close the gap to the teacher, if there is a gap
    epochs: int
    seconds: float


def distill(
    data: "Data | None" = None,
    *,
    out: str | Path | None = None,
    from_run: str | Path | None = None,
    recipe: str | Path | None = None,
    teacher: str | Path | nn.Module | None = None,
    student: str | Path | nn.Module | None = None,
    size: int | str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    unlabeled: str | Path | None = None,
    label_column: str | None = None,
    latency: str | float | None = None,
    target: str | None = None,
    device: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    started: float | None = None,
) -> DistillResult:
    """Trains a teacher on `data`, distills a student from it, and writes a run.

    `data` is a folder, a table, an archive or a torch Dataset. A model is a name, a file, a run or a torch module.
    `from_run` continues an earlier run, with its recipe and its weights.
    `teacher="none"` trains the student alone. `overrides` maps recipe keys, such as "train.lr", to values.
    `unlabeled` is a folder of more photos, which the teacher labels.
    With `latency`, such as "2ms", timings for `target`, here or on `device`, choose the student and its size.
    With `minutes`, and no recipe or model, the time chooses them.
    `started` is the `time.monotonic()` from which `minutes` counts; by default, this call.
    """
    started = monotonic() if started is None else started
    if epochs is not None and minutes is not None:
        raise EdgekitError("Give --epochs or --minutes, not both.")
    if from_run is not None and (recipe or student is not None or latency):
        raise EdgekitError("--from keeps the run's student and recipe. Leave out --recipe, --student and --latency.")
    flags = {
        "data.path": None if data is None else as_path(data),
        "data.unlabeled": unlabeled,
        "data.label_column": label_column,
        "teacher.model": None if teacher is None else model_name(teacher),
        "student.model": None if student is None else model_name(student),
        "student.size": size,
        "train.epochs": epochs,
        "train.minutes": minutes,
        "seed": seed,
        "budget.ms": None if latency is None else milliseconds(latency),
        "budget.target": target,
        "budget.device": device,
    }
    changes = ({} if epochs is None else {"train.minutes": None}) | dict(overrides or {})
    changes |= {
        key: str(value) if isinstance(value, Path) else value for key, value in flags.items() if value is not None
    }
    if from_run is not None:
        recipe, inherited = continued(Path(from_run))
        changes = merged(inherited, changes)
        if unlabeled and teacher is None:  # somebody must label them
            changes = merged(changes, {"teacher.model": load_recipe().teacher.model})
    settings = load_recipe(recipe or "default", changes)
    deadline = started + 60 * settings.train.minutes if settings.train.minutes else None
    if settings.train.tensorboard:
        check_tensorboard()
    given = Path(settings.data.path or "data").expanduser()
    folders = default_folders(given) if out is None else iter([Path(out)])
    conflicts: list[str] = []
    with distributed.process_group():
        root, are_crops = unpacked(given, settings.data.label_column)
        if are_crops and settings.data.fit == "auto":  # a box has no background to cut away
            changes["data.fit"] = "stretch"
        while folder := distributed.on_main_process(lambda: next(folders, None)):
            with ExitStack() as held:
                distributed.on_main_process(partial(_claim, folder, force, held))
                chosen = budgeted_settings(root, settings, changes, folder, deadline=deadline, is_named=bool(recipe))
                job = _prepare(root, folder, load_recipe(recipe or "default", changes | chosen), deadline)
                if not (conflicts := job.checkpoint.conflicts()) or (force and out is not None):
                    return _train_and_save(job, folder, started)
    raise EdgekitError(
        f"{out} holds an unfinished run that differs in {', '.join(conflicts[:5])}. Repeat its command to resume it, "
        "or choose another --out. With --force, this run replaces that one once it has finished."
    )


def default_folders(data: Path, suffix: str = "") -> Iterator[Path]:
    """Named after the data, under ./runs."""
    data = Path(os.path.normpath(data.absolute()))
    name = data.stem if data.suffix.lower() in (".zip", ".parquet") else (data.parent if data.is_file() else data).name
    name = "dataset" if data.is_relative_to(cache_folder().absolute()) else name
    return vacant_names(RUNS_FOLDER / f"{name}{suffix}", RUN_FILE, _UNFINISHED)


def _claim(folder: Path, force: bool, held: ExitStack) -> None:
    names = RUN_FILES if (folder / RUN_FILE).exists() else (*RUN_FILES, REPORT)  # a run's report has no hash
    held.enter_context(claimed(folder, RUN_FILE, force, _UNFINISHED, names))


def _prepare(root: Path, folder: Path, recipe: Recipe, deadline: float | None) -> TrainingJob:
    """Reads the data and builds the student. Both come before the teacher, so that a mistake shows at once."""
    device, student = pick_device(recipe.train.device), recipe.student
    source = find_student(student.model, student.weights, student.attention, student.pool)
    if source.fixed_shape:
        recipe = _with_fixed_shape(recipe, source.fixed_shape)
        student = recipe.student
    plan = plan_teacher(recipe, device, lambda path: Run(path).as_teacher())
    keep_freed_memory()
    teacher_side = plan.size if plan and not recipe.on_episodes else 0
    stored_side = max(round(student.side * _ROOM_FOR_CROPS), teacher_side)
    step = source.shape_step(student.side) if student.reshape else None
    data = SURVEYS[recipe.task](
        DataRequest(root, recipe.preprocessing, recipe.data, recipe.seed, stored_side, step, earlier_sides(recipe))
    ).data
    announce(data)
    if is_run(Path(student.model)) and not data.val_classes:
        data = data.with_fresh_repeated(sides_of(student.model))
    shape, fit, margin = data.preprocessing.shape, data.preprocessing.fit, data.preprocessing.margin
    recipe = recipe.changed(
        {"student": {"size": spelled(shape), "reshape": False}, "data": {"fit": fit, "margin": margin}}
    )
    task_type = TASKS["multilabel" if data.is_multilabel else recipe.task]
    recipe = task_type.suited(recipe)
    plan = plan and with_own_head(replace(plan, proportions=shape), data, recipe)
    log.info("Training on %s", device)
    torch.manual_seed(recipe.seed)
    task = task_type.untrained(Classifier(source, shape, len(data.classes)), recipe)
    _check_student(task.classifier)
    identity = {key: value for key, value in recipe.own_keys().items() if key not in _WITHOUT_EFFECT_ON_WEIGHTS}
    # Files count by their content, so that a copied or remounted folder still resumes.
    identity |= {"the photos": data.key, "student.model": source.name, "student.weights": source.weights_key}
    identity |= {"teacher.model": plan.name, "teacher.weights": plan.origin.weights_key} if plan else {}
    return TrainingJob(
        task=task,
        data=data,
        recipe=recipe,
        plan=plan,
        device=device,
        checkpoint=Checkpoint(folder, identity, partial(log_last_epoch, folder) if recipe.train.tensorboard else None),
        deadline=deadline,
    )


def _with_fixed_shape(recipe: Recipe, shape: Shape) -> Recipe:
    if shape != recipe.student.shape:
        log.warning("This student takes only %s px, so that is its size.", spelled(shape))
    return recipe.changed({"student": {"size": spelled(shape), "reshape": False}})


def _check_student(student: Classifier) -> None:
    student.stored_backbone()  # what cannot be stored must fail before it has trained
    if student.is_graph:
        log.warning("The student is an ONNX graph, whose layers cannot train. Only a new last layer learns.")


def _train_and_save(job: TrainingJob, folder: Path, started: float) -> DistillResult:
    job, metrics, diagnostics = train(job)
    data, recipe = job.data, job.recipe

    def save() -> Metrics:
        save_run(folder, job.task, data, recipe, metrics=metrics, diagnostics=diagnostics)
        run = Run(folder)
        discard_stale_report(folder, run.id)
        if recipe.report:
            from edgekit.reporting.analysis import try_report

            try_report(run)
        return run.document.metrics

    saved, seconds = distributed.on_main_process(save), monotonic() - started
    if recipe.train.minutes and seconds > 1.05 * 60 * recipe.train.minutes:
        log.warning("This took %.0f s: loading and decoding alone nearly filled --minutes. Allow more time.", seconds)
    if not saved.val_held_out:
        log.warning("The student may have met its validation photos before, so their figure may be too high.")
    if saved.figures and saved.figures.failed:
        log.warning("Training failed: always giving the same answer would be no worse.")
    return DistillResult(
        **vars(saved.figures or ClassFigures()),
        run=folder,
        report=folder / REPORT if recipe.report and (folder / REPORT).exists() else None,
        classes=data.classes + data.val_classes,
        labels_from=data.origin,
        student=job.task.classifier.source.name,
        size=recipe.student.size,
        val_top1=saved.val_top1,
        val_episodes=saved.val_episodes,
        val_count=saved.val_count,
        train_count=saved.train_count,
        unlabeled_count=saved.unlabelled_count,
        copies=len(data.copies),
        skipped=len(data.unreadable),
        teacher=saved.teacher.name if saved.teacher else None,
        teacher_val_top1=saved.teacher.val_top1 if saved.teacher else None,
        teacher_dismissed_after=saved.teacher_dismissed_after,
        closer_recipe=_closer_recipe(recipe, saved),
        epochs=saved.epochs[-1].number if saved.epochs else 0,
        seconds=round(seconds, 1),
    )


def _closer_recipe(recipe: Recipe, metrics: Metrics) -> str | None:
    """The accurate tier's student is the default teacher itself."""
    is_behind = metrics.teacher is not None and metrics.teacher.val_top1 > metrics.val_top1
    is_accurate = recipe.student.model == load_recipe("accurate").student.model
    return "accurate" if is_behind and recipe.method == "distill" and not is_accurate else None
