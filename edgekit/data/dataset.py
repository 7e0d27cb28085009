"""A data folder, made ready for training."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edgekit.data.cache import fingerprint
from edgekit.data.class_splits import training_splits
from edgekit.data.duplicates import burst_groups, copy_groups, resembles_any
from edgekit.data.pixels import decode_cached
from edgekit.data.readers.layouts import Part, find_splits, training_part
from edgekit.data.splits import hold_out
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.labels import LabelledPhoto, match_classes
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.logs import log
from edgekit.settings.recipe import DataSettings

NO_LABEL = -1
_LISTED_FAILURES = 20


@dataclass(frozen=True)
class TrainingData:
    """`train`, `val`, `unlabelled` and `copies` are rows of `files`, `labels`, `pixels` and `thumbnails`."""

    root: Path
    classes: list[str]
    val_classes: list[str]  # few-shot data validates on other classes, whose labels follow those of `classes`
    files: list[str]
    labels: Indices
    pixels: Pixels  # larger than the model's input, to leave room for crops
    thumbnails: Pixels
    pixels_key: str
    preprocessing: Preprocessing  # the model's, once `val_pixels` is filled
    train: Indices
    val: Indices
    unlabelled: Indices
    copies: Indices  # of validation or test photos, and so left out
    val_pixels: Pixels  # exactly what `predict` would feed the model, in the order of `val`
    unreadable: dict[str, str]

    @cached_property
    def key(self) -> str:
        rows = (self.labels, self.train, self.val, self.unlabelled)
        return fingerprint(self.pixels_key, self.classes, *(part.tolist() for part in rows))

    def paths(self, rows: Indices) -> list[str]:
        """Relative to the data's folder."""
        folder = self.root if self.root.is_dir() else self.root.parent
        return [Path(os.path.relpath(self.files[row], folder)).as_posix() for row in rows]


def load_training_data(
    root: Path, preprocessing: Preprocessing, stored_side: int, settings: DataSettings, seed: int
) -> TrainingData:
    splits, stored = find_splits(root), Preprocessing(stored_side, preprocessing.fit)
    part = training_part(root, splits)
    photos = part.photos()
    classes = _names(photos)
    if len(classes) < 2:
        raise EdgekitError(f"{part.path} has one class, '{classes[0]}'. It needs two or more.")
    val_photos = match_classes(splits["val"].photos(), classes, str(part.path)) if "val" in splits else []
    data = _decoded(root, photos, val_photos, [], settings.unlabeled, stored)
    copies = np.arange(len(data.files))
    if settings.find_copies:
        data, copies = _without_copies(data, _test_thumbnails(splits.get("test"), stored))
    if not len(data.val):
        data = _split(data, copies, settings, seed)
    return _with_val_pixels(data, preprocessing)


def load_few_shot_data(
    root: Path, preprocessing: Preprocessing, stored_side: int, settings: DataSettings, seed: int
) -> TrainingData:
    base, val = training_splits(root, settings.protocol, seed)
    data = _decoded(root, base, val, _names(val), settings.unlabeled, Preprocessing(stored_side, preprocessing.fit))
    return _with_val_pixels(_without_copies(data, [])[0] if settings.find_copies else data, preprocessing)


def _names(photos: list[LabelledPhoto]) -> list[str]:
    return sorted({photo.label for photo in photos})


def _decoded(
    root: Path,
    train: list[LabelledPhoto],
    val: list[LabelledPhoto],
    val_classes: list[str],
    unlabelled_folder: str | None,
    stored: Preprocessing,
) -> TrainingData:
    if unlabelled_folder and not Path(unlabelled_folder).expanduser().is_dir():
        raise EdgekitError(f"There is no folder {unlabelled_folder}. Give --unlabeled a folder of photos.")
    extra = expand_photos([Path(unlabelled_folder).expanduser()]) if unlabelled_folder else []
    photos, classes = train + val, _names(train)
    files = [photo.path for photo in photos] + extra
    decoded = decode_cached(files, stored)
    report_unreadable(decoded.unreadable)
    labels = np.concatenate([label_indices(photos, classes + val_classes), np.full(len(extra), NO_LABEL)])
    readable = np.flatnonzero([file not in decoded.unreadable for file in files])
    train_rows, val_rows, extra_rows = np.split(readable, np.searchsorted(readable, [len(train), len(photos)]))
    for label in np.setdiff1d(labels[: len(photos)], labels[readable if val_classes else train_rows]):
        photo = photos[int((labels == label).argmax())]
        raise EdgekitError(
            f"No photo of '{photo.label}' can be read, {photo.path} among them. Fix or remove the class."
        )
    return TrainingData(
        root=root,
        classes=classes,
        val_classes=val_classes,
        files=files,
        labels=labels,
        pixels=decoded.pixels,
        thumbnails=decoded.thumbnails,
        pixels_key=decoded.key,
        preprocessing=stored,
        train=train_rows,
        val=val_rows,
        unlabelled=extra_rows,
        copies=readable[:0],
        val_pixels=decoded.pixels[:0],
        unreadable=decoded.unreadable,
    )


def _test_thumbnails(test: Part | None, stored: Preprocessing) -> list[Pixels]:
    files = []
    with suppress(EdgekitError):  # a competition's test table has no labels; `eval` will say so
        files = [photo.path for photo in test.photos()] if test else []
    if not files:
        return []
    decoded = decode_cached(files, stored, only_thumbnails=True)
    return [decoded.thumbnails[[file not in decoded.unreadable for file in files]]]


def _without_copies(data: TrainingData, test: Sequence[Pixels]) -> tuple[TrainingData, Indices]:
    """Also returns each row's group of copies."""
    groups, test_groups = np.split(copy_groups(np.concatenate([data.thumbnails, *test])), [len(data.files)])
    leaks = np.isin(groups, np.concatenate([groups[data.val], test_groups]))
    train, copies = data.train[~leaks[data.train]], data.train[leaks[data.train]]
    for label in np.setdiff1d(data.labels[data.train], data.labels[train]):
        raise EdgekitError(
            f"Every training photo of '{data.classes[label]}' is a copy of a validation or test photo. `edgekit check` "
            "lists them. If they only look the same, add --set data.find_copies=false."
        )
    if len(copies):
        log.warning(
            "Leaving out %d copies of validation or test photos, such as %s", len(copies), data.files[copies[0]]
        )
    is_new = ~leaks[data.unlabelled] & ~np.isin(groups[data.unlabelled], groups[train])
    return replace(data, train=train, copies=copies, unlabelled=data.unlabelled[is_new]), groups


def _split(data: TrainingData, copies: Indices, settings: DataSettings, seed: int) -> TrainingData:
    labels, copies, unlabelled = data.labels[data.train], copies[data.train], data.unlabelled
    kept, held = hold_out(labels, settings.val_fraction, seed, copies)
    if settings.find_copies:
        apart = hold_out(labels, settings.val_fraction, seed, burst_groups(data.thumbnails[data.train], labels, copies))
        if 2 * len(apart[1]) >= len(held):
            kept, held = apart
        else:
            log.warning("Most classes show a single scene, which validation then shares. Consider a val/ folder.")
    if not len(held):
        raise EdgekitError(
            f"{data.root} has one photo a class, copies aside, which leaves none to validate on. Add more."
        )
    val = data.train[held]
    if settings.find_copies and len(unlabelled):
        unlabelled = np.delete(unlabelled, resembles_any(data.thumbnails[unlabelled], data.thumbnails[val]))
    return replace(data, train=data.train[kept], val=val, unlabelled=unlabelled)


def _with_val_pixels(data: TrainingData, preprocessing: Preprocessing) -> TrainingData:
    pixels = decode_cached([data.files[row] for row in data.val], preprocessing).pixels
    return replace(data, val_pixels=pixels, preprocessing=preprocessing)


def label_indices(photos: list[LabelledPhoto], classes: list[str]) -> Indices:
    index = {name: position for position, name in enumerate(classes)}
    return np.array([index[photo.label] for photo in photos], np.int64)


def report_unreadable(unreadable: dict[str, str]) -> None:
    for path, cause in list(unreadable.items())[:_LISTED_FAILURES]:
        log.warning("Skipping %s: %s", path, cause)
    if len(unreadable) > _LISTED_FAILURES:
        log.warning("Skipping %d more unreadable files.", len(unreadable) - _LISTED_FAILURES)
