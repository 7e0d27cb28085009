"""Enrolling a folder of classes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Callable

from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.inputs.labels import LabelledPhoto
from edgekit.runtime.inputs.photos import prepare_many
from edgekit.runtime.logs import log
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.storage.documents import MANIFEST
from edgekit.runtime.storage.staging import claimed


@dataclass(frozen=True)
class EnrollResult:
    bundle: Path
    classes: list[str]  # all that the new bundle has
    enrolled: dict[str, int]  # the photos that each class got
    skipped: int  # unreadable files


def enroll_photos(
    open_bundle: Callable[[], Bundle], photos: list[LabelledPhoto], out: Path, *, replace: bool, force: bool
) -> EnrollResult:
    with claimed(out, MANIFEST, force):  # first, as that mends a bundle whose enrolment in place was interrupted
        return _enroll(open_bundle(), photos, out, replace)


def _enroll(bundle: Bundle, photos: list[LabelledPhoto], out: Path, replace: bool) -> EnrollResult:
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
        raise EdgekitError("--replace would leave one class, which every photo would get. Add another.")
    predictor.save_claimed(out)
    return EnrollResult(out, predictor.classes, enrolled, len(photos) - sum(enrolled.values()))
