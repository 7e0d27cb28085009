"""The versioned JSON file at the heart of a run or a bundle."""

from __future__ import annotations

import hashlib
import json
import shutil
import uuid
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any, Iterator, Mapping

from edgekit.runtime.errors import EdgekitError, first_line

RUN_FILE, MANIFEST = "run.json", "manifest.json"


def write_atomically(path: Path, content: bytes) -> None:
    """A reader finds the old content or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    """Dataclasses become objects."""
    write_atomically(path, f"{json.dumps(document, indent=1, allow_nan=False, default=asdict)}\n".encode())


@contextmanager
def reading(path: Path, kind: str, newest_format: int) -> Iterator[dict[str, Any]]:
    """Yields the document; whatever proves missing or malformed in the block is reported as damage."""
    if not path.is_file():
        problem = f"it has no {path.name}" if path.parent.exists() else "there is no such folder"
        raise EdgekitError(f"{path.parent} is not a {kind}: {problem}.")
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > newest_format:
            raise EdgekitError(
                f"{path} has format {document['format']}, and this edgekit reads up to {newest_format}. "
                "Upgrade edgekit."
            )
        yield document
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise EdgekitError(f"{path} is damaged ({problem}). Copy the {kind} again.") from error


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    return {p.relative_to(folder).as_posix(): sha256(p) for p in sorted(folder.rglob("*")) if p.is_file()}


def copy_files(files: Mapping[str, Path], folder: Path) -> None:
    """`files` maps a name in the folder to its source."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def is_inside(name: str) -> bool:
    """Whether a path stays below the folder that it starts from, by Windows' wider rules."""
    return "\0" not in name and not PureWindowsPath(name).anchor and ".." not in PureWindowsPath(name).parts


def checked_file(folder: Path, name: str, hashes: Mapping[str, str]) -> Path:
    """The path of a listed file, once it is known to lie in the folder and to be unchanged."""
    if name not in hashes or not is_inside(name):
        raise EdgekitError(f"{folder} is damaged: it refers to '{name}', which is not one of its files.")
    path = folder / name
    if folder.resolve() not in path.resolve().parents:
        raise EdgekitError(f"{path} links to a file outside {folder}. Copy the folder with its links resolved.")
    if not path.is_file() or sha256(path) != hashes[name]:
        raise EdgekitError(f"{path} is missing, or has changed since edgekit wrote it. Copy {folder} again.")
    return path


def is_run(folder: Path) -> bool:
    return (folder / RUN_FILE).exists() and not (folder / MANIFEST).exists()
