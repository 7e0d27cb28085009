"""Keeping runs and measurements, and printing them as Markdown."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import edgekit
from edgekit.runtime.documents import RUN_FILE


def recorded(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Measures once. Delete the file to measure again."""
    if not path.exists():
        result = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result, default=str))
    return dict(json.loads(path.read_text()))


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def trained(data: Path, folder: Path, **options: Any) -> Path:
    """The run under `folder`, trained first if it is not there."""
    if not (folder / "run" / RUN_FILE).exists():
        edgekit.distill(data, out=folder / "run", **options)
    return folder / "run"
