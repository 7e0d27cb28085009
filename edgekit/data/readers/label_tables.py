"""The labelled photos of a table."""

import os
import re
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from edgekit.data.readers.columns import (
    ColumnChoice,
    Labels,
    file_column,
    group_columns,
    label_column,
    same_partition,
    split_column,
)
from edgekit.data.readers.finder import PhotoFinder, has_photo_suffix
from edgekit.data.readers.tables import Row, Table, parse_table
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.class_folders import name_splits, split_named
from edgekit.runtime.inputs.files import walk_photos
from edgekit.runtime.inputs.labels import LabelledPhoto, folded, tidied, unified_classes

UNSPLIT = "all"
_TOTAL = re.compile(r"(grand |sub)?total|sum\b|count\b", re.IGNORECASE)


@dataclass(frozen=True)
class TableLabels:
    splits: dict[str, list[LabelledPhoto]]  # in the order that class folders would give
    origin: str  # the file and its columns, in words
    is_guess: bool  # no column's name says that it holds labels
    from_folders: bool  # the table gave only splits or specimens


def read_labels(path: Path, finder: PhotoFinder, choice: ColumnChoice, split: str, remarks: list[str]) -> TableLabels:
    """`split` is that of the rows, unless a column says otherwise."""
    table = parse_table(path, finder)
    file = file_column(table, choice, finder)
    table = _with_files(table, file, finder, remarks)
    split_index, splits = split_column(table, choice, file)
    splits = splits or [split] * len(table.rows)
    labels = label_column(table, choice, {file, split_index})
    is_used = [True] * len(splits) if labels.sets or labels.values is None else list(map(bool, labels.values))
    paths = [
        finder.find(row.cells[file], own.replace(UNSPLIT, "train"), f"{path}, line {row.line}") if used else ""
        for row, own, used in zip(table.rows, splits, is_used, strict=True)
    ]
    spellings = labels.values or _folder_names(table, paths, finder)
    sets = labels.sets or [[spelling] if spelling else [] for spelling in spellings]
    classes = unified_classes((name for names in sets for name in names), path, remarks)
    groups = group_columns(table, choice, {file, split_index, *labels.columns}, [own[0] if own else "" for own in sets])
    photos: dict[str, dict[str, tuple[int, LabelledPhoto]]] = {}
    for row, photo_path, own, names in zip(table.rows, paths, splits, sets, strict=True):
        if names or labels.sets:
            ties = tuple(f"{table.header[i]}={folded(tidied(row.cells[i]))}" for i in groups if row.cells[i])
            if labels.sets:
                photo = LabelledPhoto.with_labels(photo_path, (classes[name] for name in names), ties)
            else:
                photo = LabelledPhoto(photo_path, classes[names[0]], ties)
            line, first = photos.setdefault(own, {}).setdefault(photo_path, (row.line, photo))
            if first.label != photo.label:
                raise EdgekitError(
                    f"{path} calls {row.cells[file]} '{first.label}' in line {line} and '{photo.label}' in line "
                    f"{row.line}. Give it one row. "
                    "For several labels, join them with | in a column called 'labels'."
                )
    if not photos:
        raise EdgekitError(f"{path} labels no photo. Give it a row for each, with the file and the label.")
    bare = [row for row, names in zip(table.rows, sets, strict=True) if not names]
    if not labels.sets:
        _remark_on(bare, "no label", path, remarks)
    elif bare:
        remarks.append(f"{len(bare)} rows of {path} have no label, and count as showing none of the classes.")
    ordered = {
        name: sorted((photo for _, photo in own.values()), key=lambda photo: (photo.label, photo.path))
        for name, own in photos.items()
    }
    return TableLabels(ordered, _origin(table, labels, split_index, groups), labels.is_guess, labels.values is None)


def class_folder_of(photo: str, root: Path) -> str:
    """The first folder below `root` that is no split."""
    folders = Path(os.path.relpath(photo, root)).parts[:-1]
    return next((name for name in folders[:-1] if not split_named(name)), folders[-1] if folders else "")


def _with_files(table: Table, file: int, finder: PhotoFinder, remarks: list[str]) -> Table:
    """Without the rows that name no file, such as a total."""
    has_suffixes = 2 * sum(map(has_photo_suffix, table.column(file))) > len(table.rows)

    def names_file(cell: str) -> bool:
        may_be_missing = "." in cell if has_suffixes else not _TOTAL.match(cell)
        return bool(cell) and (may_be_missing or finder.knows(cell))

    _remark_on([row for row in table.rows if not names_file(row.cells[file])], "no file", table.path, remarks)
    return replace(table, rows=[row for row in table.rows if names_file(row.cells[file])])


def _folder_names(table: Table, paths: list[str], finder: PhotoFinder) -> list[str]:
    names = [class_folder_of(path, finder.root) for path in paths]
    if len(set(names)) < 2 or len(set(name_splits(list(set(names))).values())) > 1:
        raise EdgekitError(f"{table.path} has no labels. Add a column called 'label', or use --label-column NAME.")
    return names


def _remark_on(rows: list[Row], lack: str, path: Path, remarks: list[str]) -> None:
    if rows:
        remarks.append(f"{len(rows)} rows of {path} have {lack} and are skipped, the first in line {rows[0].line}.")


def _origin(table: Table, labels: Labels, split: int | None, groups: list[int]) -> str:
    names = [table.header[index] for index in labels.columns]
    if labels.values is None:
        origin = f"the folders of the photos in {table.path}"
    elif len(names) > 1 and set(chain(*labels.sets) if labels.sets else labels.values) <= {"", *names}:
        origin = f"the 0/1 columns of {table.path}"
    else:
        origin = f"the column '{names[0]}' of {table.path}"
    origin += ", with several labels a photo" if labels.sets else ""
    origin += "" if split is None else f", split by '{table.header[split]}'"
    return origin + "".join(f", kept together by '{table.header[index]}'" for index in groups)


def refuse_rival_folders(table: Path, labels: TableLabels, root: Path) -> None:
    """A table that was not named as DATA must not silently overrule folders that look like classes."""
    photos = [photo for own in labels.splits.values() for photo in own]
    given, folders = [photo.label for photo in photos], [class_folder_of(photo.path, root) for photo in photos]
    are_classes = bool({folded(name) for name in folders} & {folded(name) for photo in photos for name in photo.names})
    if not (are_classes or labels.from_folders or (labels.is_guess and len(set(folders)) > 1)):
        return
    if len(set(name_splits(list(set(folders))).values())) > 1:
        return
    tops = {Path(os.path.relpath(photo.path, root)).parts[0] for photo in photos}
    lies_in_split = labels.splits.keys() & {"train", "val", "test"}
    unlisted = (
        0
        if lies_in_split
        else sum(1 for top in tops if (root / top).is_dir() for _ in walk_photos(root / top)) - len(photos)
    )
    if unlisted > 0 or not same_partition(given, folders):
        problem = f"lacks {unlisted} of the photos in" if unlisted > 0 else "gives other classes than"
        raise EdgekitError(
            f"{table} {problem} the folders beside it. To take the labels from the table, name it as DATA. "
            "To take them from the folders, add --label-column folder."
        )
