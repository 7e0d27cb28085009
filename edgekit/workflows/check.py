"""`edgekit check`: what the data holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.data.class_splits import fixed_splits
from edgekit.data.duplicates import copy_groups
from edgekit.data.pixels import decode_cached
from edgekit.data.readers.layouts import UNSPLIT, find_splits
from edgekit.data.splits import by_class
from edgekit.runtime.inputs.labels import LabelledPhoto, folded
from edgekit.runtime.inputs.photos import Preprocessing

_DECODED = Preprocessing(128)
_IMBALANCE_WORTH_SAYING = 10


@dataclass(frozen=True)
class CheckResult:
    counts: dict[str, dict[str, int]]  # split: class: readable photos
    unreadable: dict[str, str]  # path: cause
    # Each entry lists the copies of one picture.
    conflicts: list[list[str]]  # with different labels
    across_splits: list[list[str]]
    duplicates: list[list[str]]  # all, those above included
    remarks: list[str]


def check(data: str | Path) -> CheckResult:
    """Reads every photo of `data`, which is anything that `distill` takes."""
    splits = _splits(Path(data))
    photos = [(split, photo) for split, own in splits.items() for photo in own]
    decoded = decode_cached([photo.path for _, photo in photos], _DECODED, only_thumbnails=True)
    readable = np.flatnonzero([photo.path not in decoded.unreadable for _, photo in photos])
    groups = by_class(copy_groups(decoded.thumbnails[readable])) if len(readable) else []
    copies = [[photos[row] for row in readable[group]] for group in groups if len(group) > 1]
    found = Counter((photos[row][0], photos[row][1].label) for row in readable)
    counts = {split: {p.label: found[split, p.label] for p in own} for split, own in splits.items()}

    def paths(group: list[tuple[str, LabelledPhoto]]) -> list[str]:
        return [photo.path for _, photo in group]

    return CheckResult(
        counts=counts,
        unreadable=decoded.unreadable,
        conflicts=[paths(group) for group in copies if len({folded(photo.label) for _, photo in group}) > 1],
        across_splits=[paths(group) for group in copies if len({split for split, _ in group}) > 1],
        duplicates=[paths(group) for group in copies],
        remarks=list(_remarks(counts)),
    )


def _splits(root: Path) -> dict[str, list[LabelledPhoto]]:
    if by_classes := fixed_splits(root):
        return {split: photos for split, photos in by_classes.items() if photos}
    return {split: part.photos() for split, part in find_splits(root).items()}


def _remarks(counts: dict[str, dict[str, int]]) -> Iterator[str]:
    train = counts.get("train") or counts.get(UNSPLIT) or counts.get("base") or {}
    if len(train) < 2:
        yield "Training needs two classes or more."
        return
    for count, remark in ((0, "No readable photo"), (1, "One photo, so none to validate on")):
        if names := [name for name in train if train[name] == count]:
            yield f"{remark}: {_some(names)}."
    rarest, commonest = min(train, key=train.__getitem__), max(train, key=train.__getitem__)
    if train[commonest] >= _IMBALANCE_WORTH_SAYING * max(train[rarest], 1):
        yield f"'{commonest}' has {train[commonest]} photos, '{rarest}' {train[rarest]}. Training repeats rare ones."
    for split in ("val", "test") if "train" in counts else ():
        ours, theirs = ({folded(name): name for name in own} for own in (train, counts.get(split, train)))
        if foreign := [theirs[key] for key in theirs if key not in ours]:
            yield f"In {split} and not in train, so rename or remove: {_some(foreign)}."
        if missing := [ours[key] for key in ours if key not in theirs]:
            yield f"Not in {split}, so not measured there: {_some(missing)}."


def _some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
