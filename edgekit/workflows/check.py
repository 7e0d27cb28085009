"""`edgekit check`: what the data holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.data.class_splits import fixed_splits
from edgekit.data.loading import SURVEYS, DataRequest
from edgekit.data.splits import by_class
from edgekit.data.unpacking import Data, unpacked
from edgekit.runtime.inputs.labels import LabelledPhoto, folded, some_of
from edgekit.settings.recipe import load_recipe

_IMBALANCE_WORTH_SAYING = 10


@dataclass(frozen=True)
class CheckResult:
    classes: list[str]
    labels_from: str
    recipe: str  # the one that the data was checked for
    train_count: int  # after `distill` has set photos aside
    val_count: int
    counts: dict[str, dict[str, int]]  # split: class: readable photos
    unreadable: dict[str, str]  # path: cause
    # Each entry lists the copies of one picture.
    conflicts: list[list[str]]  # with different labels
    across_splits: list[list[str]]
    duplicates: list[list[str]]  # all, those above included
    remarks: list[str]


def check(
    data: "Data",
    *,
    recipe: str | Path | None = None,
    label_column: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> CheckResult:
    """Reads and splits `data` as `distill` would with these options, and raises what that would raise.

    Without a `recipe`, a folder that is laid out for few-shot work is checked for `fewshot`.
    """
    root = unpacked(data, label_column).root
    by_class_layout = fixed_splits(root) if recipe is None else None
    recipe = recipe or ("fewshot" if by_class_layout else "default")
    settings = load_recipe(
        recipe, {**(overrides or {}), **({"data.label_column": label_column} if label_column else {})}
    )
    step = 16 if settings.student.reshape else None  # thumbnails are the same for any step
    survey = SURVEYS[settings.task](DataRequest(root, settings.preprocessing, settings.data, settings.seed, None, step))
    splits = survey.splits | ({"novel": by_class_layout["novel"]} if by_class_layout else {})
    counts = {
        split: dict.fromkeys((name for p in photos for name in p.names), 0)
        | Counter(name for p in photos if p.path not in survey.unreadable for name in p.names)
        for split, photos in splits.items()
        if photos
    }
    groups = by_class(survey.copies.alike) if survey.copies else []
    copies = [[survey.photos[row] for row in group] for group in groups if len(group) > 1]

    def paths(group: list[tuple[str, LabelledPhoto]]) -> list[str]:
        return sorted(photo.path for _, photo in group)

    return CheckResult(
        classes=survey.data.classes + survey.data.val_classes,
        labels_from=survey.data.origin,
        recipe=str(recipe),
        train_count=len(survey.data.train),
        val_count=len(survey.data.val),
        counts=counts,
        unreadable=survey.unreadable,
        conflicts=[paths(group) for group in copies if len({folded(p.label) for _, p in group if p.label}) > 1],
        across_splits=[paths(group) for group in copies if len({split for split, _ in group}) > 1],
        duplicates=[paths(group) for group in copies],
        remarks=[*survey.data.remarks, *_remarks(counts, repeats_rare=not survey.data.is_multilabel)],
    )


def _remarks(counts: dict[str, dict[str, int]], *, repeats_rare: bool) -> Iterator[str]:
    train = next(iter(counts.values()))
    rarest, commonest = min(train, key=train.__getitem__), max(train, key=train.__getitem__)
    if repeats_rare and train[commonest] >= _IMBALANCE_WORTH_SAYING * max(train[rarest], 1):
        yield f"'{commonest}' has {train[commonest]} photos, '{rarest}' {train[rarest]}. Training repeats rare ones."
    for split in ("val", "test") if "base" not in counts else ():
        ours, theirs = ({folded(name): name for name in own} for own in (train, counts.get(split, train)))
        if foreign := [theirs[key] for key in theirs if key not in ours]:
            yield f"In {split} and not in train, so rename or remove: {some_of(foreign)}."
        if missing := [ours[key] for key in ours if key not in theirs]:
            yield f"Not in {split}, so not measured there: {some_of(missing)}."
