"""Writing a run or a bundle without ever leaving half of one, or deleting what is not ours."""

from __future__ import annotations

import json
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from .errors import EdgekitError

_STAGING = ".edgekit-staging"


def refuse_occupied(out: Path, force: bool, unfinished: str = "") -> None:
    """`unfinished` names an entry that may be there already."""
    if out.exists() and not out.is_dir():
        raise EdgekitError(f"{out} is a file. Choose a folder for --out.")
    if not force and out.exists() and {entry.name for entry in out.iterdir()} - {_STAGING, unfinished}:
        raise EdgekitError(f"{out} is not empty. Choose another --out, or add --force to write over it.")


@contextmanager
def staged(out: Path, marker: str) -> Iterator[Path]:
    """Yields an empty folder whose files replace those of `out` once all are written.

    `marker` is the JSON file that makes the folder valid and lists its `files`. It leaves first and
    arrives last, so a reader finds the old whole, the new whole, or nothing that opens.
    """
    staging = out / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        yield staging
        _remove_listed(out, marker)
        for file in sorted(filter(Path.is_file, staging.rglob("*")), key=lambda path: path == staging / marker):
            destination = out / file.relative_to(staging)
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.replace(destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _remove_listed(out: Path, marker: str) -> None:
    listed: set[str] = set()
    with suppress(OSError, ValueError, KeyError, TypeError):  # no earlier output, or not one of ours
        document = json.loads((out / marker).read_bytes())
        listed = set(document["files"]) if "edgekit" in document["versions"] else set()
    (out / marker).unlink(missing_ok=True)
    for name in listed:
        if out.resolve() in (out / name).resolve().parents:
            (out / name).unlink(missing_ok=True)
