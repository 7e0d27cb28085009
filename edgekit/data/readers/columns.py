"""Which columns of a table hold the file, the label, the split and the specimen."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgekit.data.readers.column_names import (
    BOOKKEEPING_NAME,
    FILE_NAMES,
    GROUP_NAME,
    LABEL_NAMES,
    PLURAL_LABEL_NAMES,
    PREDICTION_NAME,
    SOURCE_COLUMN,
    SPLIT_FLAGS,
    SPLIT_NAMES,
    simplified,
)
from edgekit.data.readers.finder import PhotoFinder, has_photo_suffix
from edgekit.data.readers.tables import Row, Table
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR, from_cell
from edgekit.runtime.inputs.class_folders import split_named
from edgekit.runtime.inputs.labels import folded, some_of, tidied
from edgekit.settings.recipe import DataSettings

FOLDER, NONE = "folder", "none"  # in place of a column's name
_SAMPLE = 200
_ONE_HOT = {"1": True, "0": False, "true": True, "false": False, "": False}
_MISSING = {"", "nan", "null", "#n/a", "n/a", "<na>"}


@dataclass(frozen=True)
class ColumnChoice:
    """The user's say. None leaves a column to be found."""

    file: str | None = None
    label: str | None = None  # `FOLDER` takes the labels from the folders
    split: str | None = None  # `NONE` for no such column
    group: str | None = None  # `NONE` for no such column


class Labels(NamedTuple):
    values: list[str] | None  # for each row, and empty where it has none; None if the table holds no labels
    columns: list[int]
    is_guess: bool = False  # the column's name does not say that it holds labels
    sets: list[list[str]] | None = None  # for each row, where a photo may have several labels or none


def file_column(table: Table, choice: ColumnChoice, finder: PhotoFinder) -> int:
    if choice.file:
        return _named(table, choice.file)
    sample, names = table.rows[:: 1 + len(table.rows) // _SAMPLE], list(map(simplified, table.header))
    columns = [{row.cells[index] for row in sample} for index in range(len(names))]
    found = [sum(map(finder.knows, cells)) for cells in columns]
    spelled = [sum(map(has_photo_suffix, cells)) for cells in columns]
    # A number in any column may be some photo's name by chance, so whole file names come first.
    counts = spelled if 2 * max(spelled, default=0) > max(found, default=0) else found
    best = [index for index, count in enumerate(counts) if 2 * count > max(counts)]
    best = [index for index in best if found[index]] or best
    known = [index for name in FILE_NAMES for index in best if names[index] == name]
    if not known and len(best) != 1:
        raise _ambiguous(table, "names the photos", best, "--set data.file_column=NAME")
    return (known or best)[0]


def split_column(table: Table, choice: ColumnChoice, file: int) -> tuple[int | None, list[str]]:
    """The column, and each row's split. An empty cell means train."""
    names = list(map(simplified, table.header))
    by_name = [index for index, name in enumerate(names) if name in SPLIT_NAMES or name in SPLIT_FLAGS]
    by_content = [index for index in range(len(names)) if index != file and _holds_splits(table.column(index))]
    if choice.split:
        by_name, by_content = [], [] if choice.split == NONE else [_named(table, choice.split)]
    chosen_label = _named(table, choice.label) if choice.label not in (None, FOLDER) else None
    index = next((index for index in by_content + by_name if index != chosen_label), None)
    if index is None or not any(table.column(index)):
        return index, []
    true, false = SPLIT_FLAGS.get(names[index], (None, None))
    splits = {cell: split_named(cell or "train") for cell in set(table.column(index))}
    splits |= {cell: true if _flag(cell) else false for cell in splits if true and _flag(cell) is not None}
    for row in table.rows:
        if splits[row.cells[index]] is None:
            raise EdgekitError(
                f"{table.path}, line {row.line}: the split '{row.cells[index]}' is not train, val or test. "
                f"If '{table.header[index]}' holds no splits, add --set data.split_column=none."
            )
    return index, [str(splits[cell]) for cell in table.column(index)]


def label_column(table: Table, choice: ColumnChoice, taken: Collection[int | None]) -> Labels:
    if choice.label:
        return Labels(None, []) if choice.label == FOLDER else _labels_in(table, _named(table, choice.label))
    free = {index: simplified(name) for index, name in enumerate(table.header) if index not in taken}
    named = [index for known in LABEL_NAMES for index, name in free.items() if name == known]
    named = named or [index for index, name in free.items() if name in PLURAL_LABEL_NAMES]
    if named and free[named[0]] == "label" and "class" not in free.values():
        named = [index for index in named if free[index] in ("label", "labelname", "classname")]
    others = [
        index
        for index, name in free.items()
        if any(table.column(index)) and not (BOOKKEEPING_NAME.fullmatch(name) or GROUP_NAME.fullmatch(name))
    ]
    flags = [index for index in others if None not in map(_flag, set(table.column(index)))]
    # A measurement or a caption differs from row to row.
    candidates = named or [index for index in others if len(set(table.column(index))) <= max(len(table.rows) / 2, 4)]
    ticked = [_ticked(table, row, flags) for row in table.rows] if not named and len(flags) > 1 else []
    if any(len(names) > 1 for names in ticked):
        if set(candidates) - set(flags):  # the flags may only describe the photos
            raise _ambiguous(table, "holds the labels", candidates, "--label-column NAME")
        return Labels(list(map(LABEL_SEPARATOR.join, ticked)), flags, sets=ticked)
    if any(ticked):
        return Labels(["".join(names) for names in ticked], flags)
    if not candidates:
        return Labels(None, [])
    if not all(same_partition(table.column(candidates[0]), table.column(index)) for index in candidates[1:]):
        raise _ambiguous(table, "holds the labels", candidates, "--label-column NAME")
    # Of a number and a name for the same classes, the name says more.
    best = min(candidates, key=lambda index: all(tidied(cell).isdecimal() for cell in table.column(index) if cell))
    return _labels_in(table, best)._replace(columns=[best, *set(candidates) - {best}], is_guess=not named)


def group_columns(table: Table, choice: ColumnChoice, taken: Collection[int | None], labels: list[str]) -> list[int]:
    """Those that tie photos of one specimen: by their name, or because each value covers a few photos of one class."""
    if choice.group:
        return [] if choice.group == NONE else [_named(table, choice.group)]
    columns = []
    for index, name in enumerate(map(simplified, table.header)):
        pairs = [(cell, label) for cell, label in zip(table.column(index), labels, strict=True) if cell and label]
        values = len({cell for cell, _ in pairs})
        if name == SOURCE_COLUMN:
            return [index]
        if index in taken or PREDICTION_NAME.fullmatch(name) or not len(set(labels) - {""}) < values < len(pairs):
            continue
        is_nested = len(set(pairs)) == values and 2 * len(set(labels)) <= values <= len(pairs) / 1.5
        if GROUP_NAME.fullmatch(name) or (is_nested and name not in LABEL_NAMES):
            columns.append(index)
    return columns


def same_partition(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two lists of labels differ only in what they call the classes."""
    pairs = {(folded(tidied(a)), folded(tidied(b))) for a, b in zip(first, second, strict=True) if a or b}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _holds_splits(cells: list[str]) -> bool:
    splits = set(map(split_named, set(cells) - {""}))
    return None not in splits and len(splits) > 1


def _labels_in(table: Table, index: int) -> Labels:
    values = ["" if cell.lower() in _MISSING or cell == "NA" else from_cell(cell) for cell in table.column(index)]
    sets = [[name for part in re.split("[|;]", value) if (name := part.strip())] for value in values]
    together, alone = (
        {folded(name) for own in sets if (len(own) > 1) == many for name in own} for many in (True, False)
    )
    # A class may be called "Fruit|Apple". Then no row is labelled with a part of that name alone.
    is_plural = simplified(table.header[index]) in PLURAL_LABEL_NAMES
    is_multilabel = together and (is_plural or together & alone or _parts_swap_places(sets))
    return Labels(values, [index], sets=sets if is_multilabel else None)


def _parts_swap_places(sets: list[list[str]]) -> bool:
    """In a path through a hierarchy, a name never comes both first and last."""
    return bool({own[0] for own in sets if len(own) > 1} & {own[-1] for own in sets if len(own) > 1})


def _flag(cell: str) -> bool | None:
    return _ONE_HOT.get(tidied(cell).lower())


def _ticked(table: Table, row: Row, columns: list[int]) -> list[str]:
    names = [table.header[index] for index in columns if _flag(row.cells[index])]
    return [name for name in names if name != "Unlabeled"]  # Roboflow's column for photos without a label


def _named(table: Table, name: str | None) -> int:
    names = list(map(simplified, table.header))
    if simplified(str(name)) not in names:
        raise EdgekitError(f"{table.path} has no column '{name}'. Its columns are {some_of(table.header, 20)}.")
    return names.index(simplified(str(name)))


def _ambiguous(table: Table, role: str, columns: list[int], option: str) -> EdgekitError:
    names = [table.header[index] for index in columns] or table.header
    return EdgekitError(f"Cannot tell which column of {table.path} {role}: {some_of(names, 20)}. Choose with {option}.")


def column_choice(settings: DataSettings) -> ColumnChoice:
    return ColumnChoice(settings.file_column, settings.label_column, settings.split_column, settings.group_column)
