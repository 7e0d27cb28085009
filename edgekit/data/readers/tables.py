"""A table of labels as rows of cells: CSV as a spreadsheet saves it, a workbook, a plain list, or JSON lines."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from edgekit.data.readers.column_names import FILE_NAMES, LABEL_NAMES, simplified
from edgekit.data.readers.finder import PhotoFinder, has_photo_suffix
from edgekit.data.readers.workbooks import WORKBOOK_SUFFIXES, read_sheets
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR
from edgekit.runtime.inputs.labels import some_of

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", *WORKBOOK_SUFFIXES)
_ROWS_ABOVE_THE_DATA = 50
_ROWS_TO_COMPARE = 200


class Row(NamedTuple):
    line: int  # where it starts
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # "column 1", "column 2" and so on if the file has none
    rows: list[Row]  # each as long as the header

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]


def parse_table(path: Path, finder: PhotoFinder) -> Table:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _workbook(path, finder)
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EdgekitError(f"{path} is not UTF-8 text ({error}). Save it as 'CSV UTF-8'.") from error
    return _json_lines(path, text) if path.suffix.lower() == ".jsonl" else _delimited(path, text, finder)


def _workbook(path: Path, finder: PhotoFinder) -> Table:
    sheets = {
        name: [Row(line, cells) for line, cells in enumerate(rows, 1) if any(cells)]
        for name, rows in read_sheets(path).items()
    }
    cells = {name: [c for row in rows[:_ROWS_ABOVE_THE_DATA] for c in row.cells] for name, rows in sheets.items()}
    # A number in any sheet may be some photo's name by chance, so whole file names come first.
    used = [name for name in sheets if any(map(has_photo_suffix, cells[name]))]
    used = used or [name for name in sheets if any(map(finder.knows, cells[name]))]
    if len(used) > 1:
        raise EdgekitError(f"The sheets {some_of(used)} of {path} all name photos. Join them, or hide all but one.")
    return _below_header(path, sheets[used[0]] if used else [], finder)


def _json_lines(path: Path, text: str) -> Table:
    records: dict[int, dict[str, object]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records |= {number: {**json.loads(line)}} if line.strip() else {}
        except (ValueError, TypeError, RecursionError) as error:
            raise EdgekitError(f"{path}, line {number}, is no JSON object ({first_line(error)}).") from error
    if not records:
        raise EdgekitError(f"{path} is empty. Give it a line for each photo, with its file and label.")
    header = list({key: None for record in records.values() for key in record})
    return Table(path, header, [Row(n, [_as_cell(record.get(key)) for key in header]) for n, record in records.items()])


def _as_cell(value: object) -> str:
    if isinstance(value, list) and len(value) != 1 and all(isinstance(item, str) for item in value):
        return LABEL_SEPARATOR.join(value)
    single = value[0] if isinstance(value, list) and len(value) == 1 else value
    return "" if single is None else single.strip() if isinstance(single, str) else json.dumps(single)


def _delimited(path: Path, text: str, finder: PhotoFinder) -> Table:
    def naming_photos(separator: str) -> tuple[bool, int, int]:
        """Whether a header shows; how many rows name a photo beside something else; and how many name one at all."""
        rows = [row.cells for row in islice(_rows(path, text, separator), _ROWS_TO_COMPARE)]
        named = [cells for cells in rows if any(map(finder.knows, cells))]
        has_header = any(len(cells) > 1 and {*map(simplified, cells)} & {*FILE_NAMES} for cells in rows)
        return has_header and bool(named), sum(len(cells) > 1 for cells in named), len(named)

    counts = {separator: naming_photos(separator) for separator in ",;\t|" + " " * (path.suffix.lower() == ".txt")}
    separator = max(counts, key=lambda each: (counts[each], text.count(each, 0, 10_000) * (each != " ")))
    rows = [row for row in _rows(path, text, separator) if any(row.cells)]
    _refuse_swallowed_rows(path, rows, separator, finder)
    return _below_header(path, rows, finder)


def _below_header(path: Path, rows: list[Row], finder: PhotoFinder) -> Table:
    header, start = _header(path, rows, finder)
    rows = [row for row in rows[start:] if row.cells != header]
    for row in rows:
        if any(row.cells[len(header) :]):
            raise EdgekitError(f"{path}, line {row.line}, has more cells than the header. Put the label in quotes.")
    return Table(path, header, [Row(row.line, (row.cells + [""] * len(header))[: len(header)]) for row in rows])


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield Row(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise EdgekitError(f"{path}, line {line}, cannot be read ({error}). Is a quote left open?") from error


def _refuse_swallowed_rows(path: Path, rows: list[Row], separator: str, finder: PhotoFinder) -> None:
    """A cell may span lines. If those lines name photos, they are rows behind a quote that was never closed."""
    for row in rows:
        later_lines = [line.split(separator) for cell in row.cells for line in cell.split("\n")[1:]]
        if any(finder.knows(piece.strip(' "')) for pieces in later_lines if len(pieces) > 1 for piece in pieces):
            raise EdgekitError(
                f"{path}, line {row.line}, opens a quote that it does not close, which hides the rows after it. "
                "Close the quote, or remove it."
            )


def _header(path: Path, rows: list[Row], finder: PhotoFinder) -> tuple[list[str], int]:
    """The column names, and the position of the first row below them. Titles may stand above them."""
    top = [row.cells for row in rows[:_ROWS_ABOVE_THE_DATA]]
    first = next((n for n, cells in enumerate(top) if any(has_photo_suffix(c) or finder.knows(c) for c in cells)), None)
    if first is None:
        raise EdgekitError(f"{path} labels no photo below {finder.root}. Give it a row for each, with file and label.")
    filled = [sum(map(bool, cells)) for cells in top]
    headers = [n for n in range(first) if filled[n] >= min(filled[first], 2) and len(top[n]) >= filled[first]]
    # Rows of missing photos look like headers too, so one with a known column name comes first.
    known = [
        n
        for n in range(first)
        if filled[n] > 1 and any(simplified(cell) in (*FILE_NAMES, *LABEL_NAMES) for cell in top[n])
    ]
    if not (known or headers):
        return [f"column {number}" for number in range(1, len(top[first]) + 1)], first
    position = known[-1] if known else max(headers, key=lambda n: (filled[n], -n))
    return top[position], position + 1
