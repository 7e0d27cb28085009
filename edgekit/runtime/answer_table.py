"""`predict --csv`: the answers as a table that a spreadsheet opens, and that `distill` takes as labels."""

from __future__ import annotations

import csv
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR, as_cell
from edgekit.runtime.prediction import Prediction
from edgekit.runtime.storage.documents import write_atomically


def tabulated(predictions: Iterable[Prediction], file: Path, force: bool) -> Iterator[Prediction]:
    """Passes the answers on, and writes the file after the last."""
    refuse_existing(file, force, "--csv")
    rows = []
    for prediction in predictions:
        rows.append(_row(prediction, file.parent))
        yield prediction
    write_table(file, rows)


def refuse_existing(file: Path, force: bool, option: str) -> None:
    if file.is_dir() or (file.exists() and not force):
        raise EdgekitError(f"{file} exists, and may hold corrected labels. Choose another {option}, or add --force.")


def write_table(file: Path, rows: list[dict[str, object]]) -> None:
    text = io.StringIO()
    columns = list({column: None for row in sorted(rows, key=len, reverse=True) for column in row})
    writer = csv.DictWriter(text, columns, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(file, text.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the mark to see UTF-8


def _row(prediction: Prediction, folder: Path) -> dict[str, object]:
    row: dict[str, object] = {"path": path_from(folder, str(prediction.path))}
    if prediction.frame is not None:
        row.update(frame=prediction.frame, time=prediction.time)
    if prediction.error is not None:
        return {**row, "error": as_cell(prediction.error)}
    if prediction.labels is None:
        row["label"] = as_cell(str(prediction.label))
    else:
        row["labels"] = as_cell(LABEL_SEPARATOR.join(prediction.labels))
    row.update(confidence=round(prediction.confidence, 6), unknown="yes" if prediction.unknown else "no")
    for rank, (label, confidence) in enumerate(prediction.top or [], 1):
        row.update({f"top{rank}": as_cell(label), f"top{rank}_confidence": round(confidence, 6)})
    return row


def path_from(folder: Path, photo: str) -> str:
    """A table's paths start at its own folder."""
    file = Path(photo).parent.resolve() / Path(photo).name
    with suppress(ValueError):  # on another drive
        file = Path(os.path.relpath(file, folder.resolve()))
    path = file.as_posix()
    return path if as_cell(path) == path else f"./{path}"
