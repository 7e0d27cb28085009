"""Labelled photos, decoded and split."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edgekit.data.cache import fingerprint
from edgekit.data.sides import Sides
from edgekit.data.splits import with_rare_repeated
from edgekit.runtime.arrays import Flags, Indices, Pixels
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR
from edgekit.runtime.inputs.labels import some_of
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.logs import log
from edgekit.settings.sizes import spelled

NO_LABEL = -1
_LISTED_CLASSES, _LISTED_FAILURES = 12, 20
_SCARCE_BELOW, _MOST_SCARCE = 20, 4000  # training photos: in the average class, and in all


@dataclass(frozen=True)
class TrainingData:
    """`train`, `val`, `unlabelled` and `copies` are rows of `files`, `labels`, `pixels` and `thumbnails`."""

    root: Path
    classes: list[str]
    val_classes: list[str]  # few-shot data validates on other classes, whose labels follow those of `classes`
    files: list[str]
    digests: list[str]
    labels: Indices
    pixels: Pixels  # larger than the model's input, to leave room for crops
    thumbnails: Pixels
    pixels_key: str
    preprocessing: Preprocessing  # the model's, with the levels of these photos
    train: Indices
    val: Indices
    unlabelled: Indices
    copies: Indices  # of validation or test photos, and so left out
    val_pixels: Pixels  # exactly what `predict` would feed the model, in the order of `val`
    unreadable: dict[str, str]
    origin: str  # where the labels came from, in words
    remarks: list[str]  # on what was skipped, merged or left unmeasured
    label_sets: Indices | None = None  # multi-label: 0 or 1, [rows, classes]; `labels` then has each rarest class
    needs_whole_frame: bool = False  # what decides the class may be small, and lie at an edge
    val_was_set_aside: bool = False  # from the training photos, as the user gave none
    fresh: Indices | None = None  # where the student is a run: the rows of `train` that it has yet to learn
    earlier: Sides = field(default_factory=Sides)  # of the runs that the student or the teacher comes from

    @cached_property
    def key(self) -> str:
        rows = (
            np.flatnonzero(self.targets) if self.is_multilabel else self.labels,
            self.train,
            self.val,
            self.unlabelled,
        )
        return fingerprint(self.pixels_key, self.classes, *(part.tolist() for part in rows))

    @property
    def is_multilabel(self) -> bool:
        return self.label_sets is not None

    @property
    def targets(self) -> Indices:
        """What a model should answer for each row."""
        return self.labels if self.label_sets is None else self.label_sets

    @property
    def epoch_rows(self) -> Indices:
        rows = self.train if self.is_multilabel else with_rare_repeated(self.train, self.labels)
        return rows if self.fresh is None else np.concatenate([rows, self.fresh])

    @property
    def is_scarce(self) -> bool:
        """Whether the photos that were set aside are missed. A val/ folder is not, and `eval` takes it as held out."""
        return self.val_was_set_aside and len(self.train) < min(_SCARCE_BELOW * len(self.classes), _MOST_SCARCE)

    def label_of(self, row: int) -> str:
        labels = np.flatnonzero(self.targets[row]) if self.is_multilabel else [self.labels[row]]
        return LABEL_SEPARATOR.join(
            (self.classes + self.val_classes if self.val_classes else self.classes)[label] for label in labels
        )

    def sides(self) -> Sides:
        own = ({self.digests[row]: self.label_of(row) for row in rows} for rows in (self.train, self.val))
        return self.earlier | Sides(*own)

    def earlier_sides(self, rows: Indices) -> tuple[Flags, Flags]:
        if not self.earlier.train:
            return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        return self.earlier.of([self.digests[row] for row in rows], self.paths(rows))

    def with_fresh_repeated(self, learned: Sides) -> "TrainingData":
        """Photos that are new, or have a new label, then count twice in each epoch."""
        digests, labels = [self.digests[row] for row in self.train], map(self.label_of, self.train)
        is_new = ~learned.of(digests, self.paths(self.train))[0]
        is_relabelled = np.array(
            [learned.train.get(key) not in (None, label) for key, label in zip(digests, labels, strict=True)]
        )
        log.info("%d training photos are new, and %d have a new label", is_new.sum(), is_relabelled.sum())
        return replace(self, fresh=self.train[is_new | is_relabelled])

    def paths(self, rows: Indices) -> list[str]:
        """Relative to the data's folder."""
        folder = self.root if self.root.is_dir() else self.root.parent
        return [Path(os.path.relpath(self.files[row], folder)).as_posix() for row in rows]


def report_unreadable(unreadable: dict[str, str]) -> None:
    for path, cause in list(unreadable.items())[:_LISTED_FAILURES]:
        log.warning("Skipping %s: %s", path, cause)
    if len(unreadable) > _LISTED_FAILURES:
        log.warning("Skipping %d more unreadable files.", len(unreadable) - _LISTED_FAILURES)


def announce(data: TrainingData) -> None:
    """Logs the classes, where their labels came from, and all that was left out."""
    log.info("%d classes, from %s: %s", len(data.classes), data.origin, some_of(data.classes, _LISTED_CLASSES))
    report_unreadable(data.unreadable)
    for remark in data.remarks:
        log.warning("%s", remark)
    unlabelled = f", and {len(data.unlabelled)} unlabelled ones" if len(data.unlabelled) else ""
    seen = {"crop": "the centre of each photo", "pad": "the whole photo, padded", "stretch": "the whole photo"}
    log.info("The model sees %s, at %s px", seen[data.preprocessing.fit], spelled(data.preprocessing.shape))
    log.info("%d training and %d validation photos%s", len(data.train), len(data.val), unlabelled)
