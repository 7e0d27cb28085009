"""A data folder, made ready for training."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgekit.data.cache import fingerprint
from edgekit.data.class_splits import training_splits
from edgekit.data.pixels import decode_cached
from edgekit.data.splits import hold_out
from edgekit.progress import log
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.folders import LabelledPhoto, find_splits, match_classes, read_classes, training_folder
from edgekit.runtime.photos import Preprocessing

_LISTED_FAILURES = 20


@dataclass(frozen=True)
class TrainingData:
    """`train` and `val` are rows of `pixels`, `labels` and `paths`."""

    root: Path
    classes: list[str]
    val_classes: list[str]  # few-shot data validates on other classes, whose labels follow those of `classes`
    paths: list[str]  # relative to `root`
    labels: Indices
    pixels: Pixels  # larger than the model's input, to leave room for crops
    pixels_key: str
    train: Indices
    val: Indices
    val_pixels: Pixels  # exactly what `predict` would feed the model, in the order of `val`
    unreadable: dict[str, str]

    @property
    def key(self) -> str:
        return fingerprint(self.pixels_key, self.classes, self.labels.tolist(), self.val.tolist())


def load_training_data(
    root: Path, preprocessing: Preprocessing, stored_side: int, val_fraction: float, seed: int
) -> TrainingData:
    splits = find_splits(root)
    train_folder = training_folder(root, splits)
    photos = read_classes(train_folder)
    classes = _names(photos)
    if len(classes) < 2:
        raise EdgekitError(
            f"{train_folder} has one class, '{classes[0]}'. It needs a subfolder for each of two or more."
        )
    val_photos = match_classes(read_classes(splits["val"]), classes, str(train_folder)) if "val" in splits else []
    data = _decoded(root, photos, val_photos, [], Preprocessing(stored_side, preprocessing.fit))
    if not len(data.val):
        kept, held = hold_out(data.labels[data.train], val_fraction, seed)
        data = replace(data, train=data.train[kept], val=data.train[held])
    if not len(data.val):
        raise EdgekitError(f"{train_folder} has one photo a class, which leaves none to validate on. Add more.")
    return _with_val_pixels(data, preprocessing)


def load_few_shot_data(
    root: Path, preprocessing: Preprocessing, stored_side: int, protocol: str, seed: int
) -> TrainingData:
    base, val = training_splits(root, protocol, seed)
    data = _decoded(root, base, val, _names(val), Preprocessing(stored_side, preprocessing.fit))
    return _with_val_pixels(data, preprocessing)


def _names(photos: list[LabelledPhoto]) -> list[str]:
    return sorted({photo.label for photo in photos})


def _decoded(
    root: Path, train: list[LabelledPhoto], val: list[LabelledPhoto], val_classes: list[str], stored: Preprocessing
) -> TrainingData:
    photos, classes = train + val, _names(train)
    decoded = decode_cached([photo.path for photo in photos], stored)
    report_unreadable(decoded.unreadable)
    labels = label_indices(photos, classes + val_classes)
    readable = np.flatnonzero([photo.path not in decoded.unreadable for photo in photos])
    train_rows, val_rows = readable[readable < len(train)], readable[readable >= len(train)]
    for label in np.setdiff1d(labels, labels[readable if val_classes else train_rows]):
        folder = Path(photos[int((labels == label).argmax())].path).parent
        raise EdgekitError(f"No photo in {folder} can be read. Fix or remove that folder.")
    return TrainingData(
        root=root,
        classes=classes,
        val_classes=val_classes,
        paths=[Path(os.path.relpath(photo.path, root)).as_posix() for photo in photos],
        labels=labels,
        pixels=decoded.pixels,
        pixels_key=decoded.key,
        train=train_rows,
        val=val_rows,
        val_pixels=decoded.pixels[:0],
        unreadable=decoded.unreadable,
    )


def _with_val_pixels(data: TrainingData, preprocessing: Preprocessing) -> TrainingData:
    paths = [str(data.root / data.paths[row]) for row in data.val]
    return replace(data, val_pixels=decode_cached(paths, preprocessing).pixels)


def label_indices(photos: list[LabelledPhoto], classes: list[str]) -> Indices:
    index = {name: position for position, name in enumerate(classes)}
    return np.array([index[photo.label] for photo in photos], np.int64)


def report_unreadable(unreadable: dict[str, str]) -> None:
    for path, cause in list(unreadable.items())[:_LISTED_FAILURES]:
        log.warning("Skipping %s: %s", path, cause)
    if len(unreadable) > _LISTED_FAILURES:
        log.warning("Skipping %d more unreadable files.", len(unreadable) - _LISTED_FAILURES)
