"""Enrolling a folder of classes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Callable

from .bundle import MANIFEST, Bundle
from .errors import EdgekitError, PhotoError
from .folders import find_splits, training_part
from .notes import log
from .photos import prepare_many
from .predictor import Predictor
from .staging import claimed


@dataclass(frozen=True)
class EnrollResult:
    bundle: Path
    classes: list[str]  # all that the new bundle has
    enrolled: dict[str, int]  # the photos that each class got
    skipped: int  # unreadable files


def enroll_folder(open_bundle: Callable[[], Bundle], data: Path, out: Path, replace: bool, force: bool) -> EnrollResult:
    with claimed(out, MANIFEST, force):  # first, as that mends a bundle whose enrolment in place was interrupted
        return _enroll(open_bundle(), data, out, replace)


def _enroll(bundle: Bundle, data: Path, out: Path, replace: bool) -> EnrollResult:
    photos = training_part(data, find_splits(data)).photos()
    predictor = Predictor(bundle)
    enrolled: dict[str, int] = {}
    for name, members in groupby(photos, lambda photo: photo.label):
        paths, readable = [photo.path for photo in members], []
        for path, pixels in zip(paths, prepare_many(paths, bundle.preprocessing)):
            if isinstance(pixels, PhotoError):
                log.warning("Skipping %s: %s", path, pixels)
            else:
                readable.append(pixels)
        predictor.enroll_prepared(name, readable, replace=replace and not enrolled)
        enrolled[name] = enrolled.get(name, 0) + len(readable)
    if len(predictor.classes) < 2:
        raise EdgekitError(f"--replace would leave one class, which every photo would get. Add another to {data}.")
    predictor.save_claimed(out)
    return EnrollResult(out, predictor.classes, enrolled, len(photos) - sum(enrolled.values()))
