"""Labels from a CSV file, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.files import PHOTO_SUFFIXES, walk_photos
from edgekit.runtime.inputs.labels import LabelledPhoto, class_name, folded, refuse_too_many
from edgekit.runtime.logs import log

TABLE_SUFFIXES = (".csv", ".tsv")
# Column names without spaces and punctuation, the likeliest first.
_FILE = "path filepath imagepath file filename image imagename imagefile img photo picture imageid id"
_LABEL = "label labels class classname category species target"
_SPLIT = "split set subset"
_ROWS_ABOVE_THE_DATA = 50


class Row(NamedTuple):
    photo: LabelledPhoto
    split: str  # as it is spelled; empty without such a column
    line: int


class _Columns(NamedTuple):
    file: int
    label: int
    split: int | None
    header: list[str]


def read_table(table: Path) -> list[Row]:
    """In the order that class folders would give. Labels that differ only in letter case are one class."""
    records = list(_records(table))
    spellings: dict[str, str] = {}
    for label, _ in Counter(label for _, _, label, _ in records).most_common():
        spellings.setdefault(folded(label), label)
    refuse_too_many(len(spellings), table)
    finder = _Finder(table)
    rows: dict[tuple[str, str], Row] = {}
    for line, file, label, split in records:
        where = f"{table}, line {line}"
        row = Row(LabelledPhoto(finder.find(file, where), class_name(spellings[folded(label)], where)), split, line)
        first = rows.setdefault((row.photo.path, folded(split)), row)
        if first.photo != row.photo:
            raise EdgekitError(
                f"{table} calls {file} '{first.photo.label}' in line {first.line} and '{label}' in line {line}. "
                "A photo takes one label."
            )
    if not rows:
        raise EdgekitError(f"{table} labels no photo. Give it a row for each, with the file and the label.")
    return sorted(rows.values(), key=lambda row: (row.photo.label, row.photo.path))


def _records(table: Path) -> Iterator[tuple[int, str, str, str]]:
    """Each labelled row's line, file, label and split."""
    columns, rows = _parsed(table)
    unlabelled = []
    for line, cells in rows:
        if cells == columns.header:
            continue
        if any(cells[len(columns.header) :]):
            raise EdgekitError(f"{table}, line {line}, has more cells than the header. Put the label in quotes.")
        padded = cells + [""] * len(columns.header)
        file, label = padded[columns.file], padded[columns.label]
        if file and label:
            yield line, file, label, "" if columns.split is None else padded[columns.split]
        elif file or label:
            unlabelled.append(line)
    if unlabelled:
        log.warning(
            "Skipping %d rows of %s without a file or a label, from line %d.", len(unlabelled), table, unlabelled[0]
        )


def _parsed(table: Path) -> tuple[_Columns, list[tuple[int, list[str]]]]:
    """With the first separator under which the columns can be told."""
    try:
        text = table.read_text("utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            for position, (_, cells) in enumerate(rows[:_ROWS_ABOVE_THE_DATA]):
                if _names_a_photo(cells):
                    filled = [index for index, cell in enumerate(cells) if cell]
                    if len(filled) != 2:
                        break
                    file, label = sorted(filled, key=lambda index: not _names_a_photo([cells[index]]))
                    return _Columns(file, label, None, [""] * len(cells)), rows[position:]
                columns = _columns_of(cells, table)
                if columns:
                    return columns, rows[position + 1 :]
    except (UnicodeDecodeError, csv.Error) as error:
        raise EdgekitError(f"{table} is not UTF-8 text in CSV form ({error}). Save it as 'CSV UTF-8'.") from error
    raise EdgekitError(f"Cannot tell which columns of {table} to use. Call them 'file' and 'label' in a header row.")


def _names_a_photo(cells: list[str]) -> bool:
    return any(PurePosixPath(cell).suffix.lower() in PHOTO_SUFFIXES for cell in cells)


def _columns_of(header: list[str], table: Path) -> _Columns | None:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    file, label, split = (
        next((names.index(name) for name in known.split() if name in names), None) for known in (_FILE, _LABEL, _SPLIT)
    )
    others = [index for index, name in enumerate(names) if name and index not in (file, split)]
    if None not in (file, split) and not others:
        raise EdgekitError(f"{table} has files and splits, and no labels. Add a column called 'label'.")
    label = others[0] if label is None and len(others) == 1 and names[file or 0] != "id" else label
    return None if file is None or label is None else _Columns(file, label, split, header)


class _Finder:
    """Finds photos below the table's folder, though a cell may lack their folder or suffix, or have another case."""

    def __init__(self, table: Path) -> None:
        self._root, self._own_folder = table.parent, folded(table.stem)

    def find(self, cell: str, where: str) -> str:
        """A photo that is not there keeps its path, and is later listed as unreadable."""
        spelled = cell.replace("\\", "/")
        if (self._root / spelled).is_file():
            return str(self._root / spelled)
        *folders, name = PurePosixPath(folded(spelled)).parts or ("",)
        found = {
            path: above
            for path, above in self._by_name.get(name, [])
            if all(ours == theirs for ours, theirs in zip(reversed(above), reversed(folders), strict=False))
        }
        best = [path for path, above in found.items() if self._own_folder in above] or list(found)
        if len(best) > 1:
            raise EdgekitError(f"{where}: '{cell}' could be {best[0]} or {best[1]}. Give its path.")
        return best[0] if best else str(self._root / spelled)

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, list[str]]]]:
        index: dict[str, list[tuple[str, list[str]]]] = {}
        for path in map(Path, walk_photos(self._root)):
            *above, name = map(folded, path.relative_to(self._root).parts)
            for key in (name, folded(path.stem)):
                index.setdefault(key, []).append((str(path), above))
        return index
