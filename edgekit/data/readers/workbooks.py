"""Excel workbooks, as rows of text."""

import warnings
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from edgekit.runtime.errors import EdgekitError, first_line

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_LARGEST_XML, _MOST_CELLS = 200_000_000, 5_000_000
_ADVICE = "Save the sheet with the labels as 'CSV UTF-8'."


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The visible sheets by name. A formula gives the value that the spreadsheet last showed."""
    import openpyxl  # slow to import

    try:
        with ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml")) > _LARGEST_XML:
                raise ValueError(f"it unpacks to over {_LARGEST_XML // 10**6} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
        return {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except OSError:
        raise
    except Exception as error:  # the archive, the XML and openpyxl each raise their own kinds
        raise EdgekitError(f"{path} cannot be read as an Excel workbook ({first_line(error)}). {_ADVICE}") from error


def _rows(sheet: Any) -> list[list[str]]:
    if sheet.max_row * sheet.max_column > _MOST_CELLS:
        raise ValueError(f"the sheet '{sheet.title}' spans over {_MOST_CELLS:,} cells")
    rows = [["" if value is None else str(value).strip() for value in row] for row in sheet.values]
    for merged in sheet.merged_cells.ranges:  # a label that spans several rows belongs to each
        for row in rows[merged.min_row : merged.max_row] if merged.min_col == merged.max_col else ():
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows
