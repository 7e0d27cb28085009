"""Keeping runs and measurements, and printing them as Markdown."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from time import monotonic
from typing import Any

import edgekit
from edgekit.runtime.storage.documents import RUN_FILE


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


def timed_module(module: str, *arguments: object, cache: Path | None = None) -> float:
    """The wall seconds of `python -m module`."""
    environment = {**os.environ, "EDGEKIT_CACHE": str(cache)} if cache else None
    started = monotonic()
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], env=environment, stdout=sys.stderr, check=True)
    return monotonic() - started


def link(source: Path, out: Path, names: Sequence[str]) -> None:
    """Makes `out` a folder with these entries of `source`."""
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (out / name).exists():
            (out / name).symlink_to((source / name).resolve())


def over_seeds(values: Sequence[float]) -> str:
    """The mean and, for several seeds, the range."""
    return f"{mean(values):.1f}" + (f" ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else "")
