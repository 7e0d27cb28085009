"""A data folder, made ready for training."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.data.cache import fingerprint
from edgekit.data.folders import UNSPLIT, LabelledPhoto, find_splits, match_classes, read_classes
from edgekit.data.pixels import decode_cached
from edgekit.data.splits import hold_out
from edgekit.progress import log
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.photos import Preprocessing

_LISTED_FAILURES = 20


@dataclass(frozen=True)
class TrainingData:
    """`train` and `val` are rows of `pixels`, `labels` and `paths`."""

    classes: list[str]
    paths: list[str]  # relative to the data folder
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
    train_folder = splits.get("train") or splits.get(UNSPLIT)
    if train_folder is None:
        raise EdgekitError(f"{root} has no train/ folder with photos. Add one, with a subfolder for each class.")
    photos = read_classes(train_folder)
    classes = sorted({photo.label for photo in photos})
    if len(classes) < 2:
        raise EdgekitError(
            f"{train_folder} has one class, '{classes[0]}'. It needs a subfolder for each of two or more."
        )
    train_count = len(photos)
    if "val" in splits:
        photos += match_classes(read_classes(splits["val"]), classes, str(train_folder))

    decoded = decode_cached([photo.path for photo in photos], Preprocessing(stored_side, preprocessing.fit))
    report_unreadable(decoded.unreadable)
    labels = label_indices(photos, classes)
    readable = np.flatnonzero([photo.path not in decoded.unreadable for photo in photos])
    train, val = readable[readable < train_count], readable[readable >= train_count]
    for label in np.setdiff1d(np.arange(len(classes)), labels[train]):
        raise EdgekitError(f"No photo in {train_folder / classes[label]} can be read. Fix or remove that folder.")
    if not len(val):
        kept, held = hold_out(labels[train], val_fraction, seed)
        train, val = train[kept], train[held]
    if not len(val):
        raise EdgekitError(f"{train_folder} has one photo a class, which leaves none to validate on. Add more.")

    val_pixels = decode_cached([photos[row].path for row in val], preprocessing).pixels
    paths = [Path(photo.path).relative_to(root).as_posix() for photo in photos]
    return TrainingData(classes, paths, labels, decoded.pixels, decoded.key, train, val, val_pixels, decoded.unreadable)


def label_indices(photos: list[LabelledPhoto], classes: list[str]) -> Indices:
    index = {name: position for position, name in enumerate(classes)}
    return np.array([index[photo.label] for photo in photos], np.int64)


def report_unreadable(unreadable: dict[str, str]) -> None:
    for path, cause in list(unreadable.items())[:_LISTED_FAILURES]:
        log.warning("Skipping %s: %s", path, cause)
    if len(unreadable) > _LISTED_FAILURES:
        log.warning("Skipping %d more unreadable files.", len(unreadable) - _LISTED_FAILURES)
