"""Writing a run or a bundle without ever leaving half of one, or deleting what is not ours.

A `marker` is the JSON file that makes a folder valid and lists its `files`.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Iterator, Sequence

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.storage.documents import MANIFEST, RUN_FILE, checked_file

RESUME_FOLDER = ".edgekit-resume"
_KINDS = {RUN_FILE: "run", MANIFEST: "bundle"}
_STAGING, _LOCK = ".edgekit-staging", ".edgekit-lock"


def is_vacant(out: Path, marker: str, spared: Sequence[str] = ()) -> bool:
    """Absent, empty but for the entries `spared`, or left unfinished by a command that wrote the same kind of thing."""
    if not out.is_dir():
        return not out.exists()
    return _flag(out, marker).exists() or {e.name for e in out.iterdir()} <= {_STAGING, _LOCK, ".DS_Store", *spared}


def vacant_names(path: Path, marker: str, spared: Sequence[str] = ()) -> Iterator[Path]:
    """Those of `path`, `path-2`, `path-3` and so on that are vacant."""
    names = (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))
    return (name for name in names if is_vacant(name, marker, spared))


@contextmanager
def claimed(
    out: Path, marker: str, force: bool, spared: Sequence[str] = (), names: Sequence[str] = ()
) -> Iterator[None]:
    """Reserves the output folder for this process. `names` are files that it will write, to be checked before work."""
    if out.exists() and not out.is_dir():
        raise EdgekitError(f"{out} is a file. Choose a folder for --out.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with _locked(out):
            _refuse_another_kind(out, marker)
            if not force and not is_vacant(out, marker, spared):
                raise EdgekitError(
                    f"{out} is not empty. Choose another --out, or add --force to replace what edgekit wrote."
                )
            if _flag(out, marker).exists() and (out / _STAGING / marker).exists():
                _move_in(out, marker)  # what an interrupted command had written whole
            _refuse_foreign(out, marker, [marker, *names])
            yield
    finally:
        for folder in created:
            with suppress(OSError):  # succeeds only if the command failed and left nothing
                folder.rmdir()


@contextmanager
def unfinished(out: Path, marker: str) -> Iterator[None]:
    """Until the block has ended well, the folder counts as vacant, so that the command can be repeated."""
    _flag(out, marker).touch()
    yield
    _flag(out, marker).unlink()


@contextmanager
def staged(out: Path, marker: str, obsolete: str | None = None) -> Iterator[Path]:
    """Yields an empty folder whose files replace those of `out` once all are written. `obsolete` then goes."""
    staging = out / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        yield staging
        _refuse_foreign(out, marker, [file.relative_to(staging).as_posix() for file in _files(staging)])
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    with unfinished(out, marker):
        _move_in(out, marker)
        if obsolete:
            shutil.rmtree(out / obsolete, ignore_errors=True)


def _flag(out: Path, marker: str) -> Path:
    return out / f".edgekit-unfinished-{marker}"


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _listed(out: Path, marker: str) -> dict[str, str] | None:
    """The hashes in the marker, if edgekit wrote that."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        document = json.loads((out / marker).read_bytes())
        return dict(document["files"]) if "edgekit" in document["versions"] else None
    return None


def _own_files(out: Path, marker: str) -> set[str]:
    """The files of an earlier output that are still as edgekit wrote them."""
    hashes = _listed(out, marker)
    own = set() if hashes is None else {marker}
    for name in hashes or ():
        with suppress(EdgekitError):
            checked_file(out, name, hashes or {})
            own.add(name)
    return own


def _refuse_another_kind(out: Path, marker: str) -> None:
    for other, kind in _KINDS.items():
        is_begun = _flag(out, other).exists() or (other == RUN_FILE and (out / RESUME_FOLDER).exists())
        if other != marker and (is_begun or _listed(out, other) is not None):
            raise EdgekitError(f"{out} holds a {kind}, which this command would break. Choose another --out.")


def _refuse_foreign(out: Path, marker: str, names: Sequence[str]) -> None:
    taken = [name for name in names if os.path.lexists(out / name)]
    taken += [str(above) for name in names for above in Path(name).parents if (out / above).is_file()]
    foreign = sorted(set(taken) - _own_files(out, marker)) if taken else []
    if foreign:
        raise EdgekitError(
            f"{out / foreign[0]} is not as edgekit wrote it, and --force replaces only edgekit's own files. "
            "Move it away, or choose another --out."
        )


def _move_in(out: Path, marker: str) -> None:
    """The marker leaves first and arrives last, so a reader finds the old whole, the new whole, or nothing."""
    staging, own = out / _STAGING, _own_files(out, marker)
    (out / marker).unlink(missing_ok=True)
    for name in own:
        (out / name).unlink(missing_ok=True)
    for file in sorted(_files(staging), key=lambda path: path == staging / marker):
        destination = out / file.relative_to(staging)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.replace(destination)
    shutil.rmtree(staging)


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """In the folder itself, so that all users and machines see it. The system frees it if the process dies."""
    path = out / _LOCK
    with path.open("ab") as file:
        if not (_lock(file) and path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))):
            raise EdgekitError(f"Another edgekit command is writing {out}. Wait, or choose another --out.")
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _lock(file: IO[bytes]) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
