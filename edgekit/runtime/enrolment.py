"""Enrolling a folder of classes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Callable, Iterator

from edgekit.runtime.arrays import Pixels
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.inputs.labels import LabelledPhoto
from edgekit.runtime.inputs.photos import Preprocessing, prepare_many
from edgekit.runtime.logs import log
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.scoring.collisions import Outlook
from edgekit.runtime.storage.documents import MANIFEST
from edgekit.runtime.storage.staging import claimed


@dataclass(frozen=True)
class EnrollResult:
    bundle: Path
    classes: list[str]  # all that the new bundle has
    enrolled: dict[str, int]  # the photos that each class got
    skipped: int  # unreadable files
    outlook: Outlook


def enroll_photos(
    open_bundle: Callable[[], Bundle],
    photos: list[LabelledPhoto],
    out: Path,
    *,
    replace: bool,
    force: bool,
    max_loss: float,
) -> EnrollResult:
    with claimed(out, MANIFEST, force):  # first, as that mends a bundle whose enrolment in place was interrupted
        bundle = open_bundle()
        enrolled: Counter[str] = Counter()
        predictor = Predictor(bundle)
        outlook = predictor.enroll_prepared(_decoded(photos, bundle.preprocessing, enrolled), replace, max_loss)
        if len(predictor.classes) < 2:
            raise EdgekitError("--replace would leave one class, which every photo would get. Add another.")
        if outlook.loss is None and not replace and bundle.manifest.support and bundle.manifest.support.trained:
            log.warning(
                "This bundle cannot tell what its own classes will lose. Export its run again, or measure that."
            )
        predictor.save_claimed(out)
    return EnrollResult(out, predictor.classes, dict(enrolled), len(photos) - sum(enrolled.values()), outlook)


def _decoded(
    photos: list[LabelledPhoto], preprocessing: Preprocessing, counts: Counter[str]
) -> Iterator[tuple[str, list[Pixels]]]:
    """One class at a time. `counts` gets the number of its readable photos."""
    for name, members in groupby(sorted(photos, key=lambda photo: photo.label), lambda photo: photo.label):
        paths, readable = [photo.path for photo in members], []
        for path, pixels in zip(paths, prepare_many(paths, preprocessing)):
            if isinstance(pixels, PhotoError):
                log.warning("Skipping %s: %s", path, pixels)
            else:
                readable.append(pixels)
        counts[name] += len(readable)
        yield name, readable
