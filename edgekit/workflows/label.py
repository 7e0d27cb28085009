"""`edgekit label`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from edgekit.data.dataset import report_unreadable
from edgekit.data.framing import choose_framing
from edgekit.data.levels import learn_levels
from edgekit.data.loading import label_indices
from edgekit.data.pixels import decode_cached, file_digest
from edgekit.data.readers.columns import column_choice
from edgekit.data.readers.layouts import find_splits, training_part
from edgekit.data.unpacking import Data, unpacked
from edgekit.models.foreign.libraries import model_name
from edgekit.runs.reading import Run
from edgekit.runtime.answer_table import path_from, refuse_existing, write_table
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.cells import as_cell
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.labels import LabelledPhoto, refuse_several_labels
from edgekit.runtime.storage.cache import cache_folder
from edgekit.settings.recipe import Recipe, load_recipe
from edgekit.training.compute import keep_freed_memory, pick_device
from edgekit.training.inference import Inference
from edgekit.training.teacher.plans import TeacherPlan, plan_teacher
from edgekit.training.teacher.suggestions import cached_features, suggest


@dataclass(frozen=True)
class Suggestion:
    path: str
    label: str
    runner_up: str
    margin: float  # between their logits; near 0, the teacher cannot tell


@dataclass(frozen=True)
class LabelResult:
    table: Path
    suggestions: list[Suggestion]  # the least sure first
    labelled_count: int  # photos of the data, which the table lists after those
    unlabelled_count: int  # of which the suggestions are a part
    skipped: int  # unreadable files
    teacher: str


def label(
    data: "Data",
    photos: str | Path,
    *,
    out: str | Path,
    count: int | None = None,
    teacher: str | Path | nn.Module | None = None,
    label_column: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
) -> LabelResult:
    """Suggests a class for each photo below `photos` that `data` does not label, or for the `count` least sure ones.

    The table lists those, least sure first, and then the labels of `data`. Once corrected, it is data for `distill`,
    or for another round of `label`.
    """
    table = Path(out)
    if (count is not None and count < 1) or table.suffix.lower() != ".csv":
        raise EdgekitError("--out must name a .csv file, and --count must be 1 or more.")
    refuse_existing(table, force, "--out")
    flags = {"teacher.model": None if teacher is None else model_name(teacher), "data.label_column": label_column}
    recipe = load_recipe("default", {**(overrides or {}), **{key: value for key, value in flags.items() if value}})
    runner = Inference(pick_device(recipe.train.device), recipe.train.precision)
    if (plan := plan_teacher(recipe, runner.device, lambda path: Run(path).as_teacher())) is None:
        raise EdgekitError("Suggestions come from a teacher. Leave --teacher out, or name a model.")
    root = _lasting_root(data, label_column)
    parts = find_splits(root, column_choice(recipe.data))
    train = training_part(root, parts).photos()
    refuse_several_labels(train, "`edgekit label`")
    given = {name: part.labelled.photos for name, part in parts.items()}
    pool = _unlabelled(Path(photos).expanduser(), [photo for own in given.values() for photo in own])
    suggestions, skipped = _suggestions(train, pool, plan, recipe, runner)
    rows = [_suggested_row(each, table.parent) for each in suggestions[:count]]
    write_table(table, rows + [_given_row(p, split, table.parent) for split, own in given.items() for p in own])
    return LabelResult(table, suggestions[:count], sum(map(len, given.values())), len(suggestions), skipped, plan.name)


def _lasting_root(data: "Data", label_column: str | None) -> Path:
    root = unpacked(data, label_column).root
    if root.is_relative_to(cache_folder()):
        raise EdgekitError("The table must name photos that stay where they are. Give DATA as folders or as a table.")
    return root


def _unlabelled(folder: Path, labelled: list[LabelledPhoto]) -> list[str]:
    """A photo may have been copied into its class's folder."""
    known = {file_digest(photo.path) for photo in labelled} - {""}
    if not (pool := [path for path in expand_photos([folder]) if file_digest(path) not in known]):
        raise EdgekitError(f"Every photo in {folder} has a label already.")
    return pool


def _suggestions(
    train: list[LabelledPhoto], pool: list[str], plan: TeacherPlan, recipe: Recipe, runner: Inference
) -> tuple[list[Suggestion], int]:
    """And the number of unreadable files."""
    keep_freed_memory()
    # In an order that stays the same as photos get their labels, so that the cache serves the next round.
    files = sorted({os.path.realpath(path) for path in [*pool, *(photo.path for photo in train)]})
    row_of = {file: row for row, file in enumerate(files)}
    asked = replace(recipe.preprocessing, margin=0.0, levels=learn_levels(files)).with_shape(plan.shape)
    decoded = decode_cached(files, choose_framing(train, asked, may_refit=True, shape_step=None).preprocessing)
    report_unreadable(decoded.unreadable)
    train = [photo for photo in train if os.path.realpath(photo.path) not in decoded.unreadable]
    pool = [path for path in pool if os.path.realpath(path) not in decoded.unreadable]
    classes = sorted({photo.label for photo in train})
    if len(classes) < 2 or not pool:
        raise EdgekitError("Suggestions need readable photos of two classes or more, and an unlabelled one.")
    features = cached_features(plan, decoded, runner)
    labelled, unlabelled = (
        features(np.array([row_of[os.path.realpath(path)] for path in paths]))
        for paths in ([photo.path for photo in train], pool)
    )
    ranked = zip(*suggest(labelled, label_indices(train, classes), unlabelled), strict=True)
    suggestions = [Suggestion(pool[row], classes[a], classes[b], round(float(lead), 3)) for row, (a, b), lead in ranked]
    return suggestions, len(decoded.unreadable)


def _suggested_row(each: Suggestion, folder: Path) -> dict[str, object]:
    path = path_from(folder, each.path)
    return {"path": path, "label": as_cell(each.label), "top2": as_cell(each.runner_up), "margin": each.margin}


def _given_row(photo: LabelledPhoto, split: str, folder: Path) -> dict[str, object]:
    row: dict[str, object] = {"path": path_from(folder, photo.path), "label": as_cell(photo.label)}
    row |= {"split": split} if split in ("val", "test") else {}
    return row | ({"specimen": as_cell("/".join(photo.groups))} if photo.groups else {})
