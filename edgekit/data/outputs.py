"""Writing a run or a bundle without ever leaving half of one, or deleting what is not ours."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from edgekit.data.cache import cache_folder, fingerprint
from edgekit.runtime.errors import EdgekitError

_STAGING = ".edgekit-staging"


def numbered_names(path: Path) -> Iterator[Path]:
    """`path`, `path-2`, `path-3` and so on."""
    return (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))


def unused_name(path: Path) -> Path:
    return next(name for name in numbered_names(path) if not name.exists())


@contextmanager
def claimed(out: Path, force: bool, unfinished: str = "") -> Iterator[None]:
    """Reserves the output folder for this process. `unfinished` names an entry that may be there already."""
    if out.exists() and not out.is_dir():
        raise EdgekitError(f"{out} is a file. Choose a folder for --out.")
    locks = cache_folder() / "edgekit-locks"
    locks.mkdir(parents=True, exist_ok=True)
    lock = FileLock(locks / fingerprint(str(out.resolve())), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise EdgekitError(f"Another edgekit command is writing {out}. Wait, or choose another --out.") from None
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        if not force and not created and {entry.name for entry in out.iterdir()} - {_STAGING, unfinished}:
            raise EdgekitError(f"{out} is not empty. Choose another --out, or add --force to write over it.")
        out.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for folder in created:
            with suppress(OSError):  # succeeds only if the command failed and left nothing
                folder.rmdir()
        lock.release()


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
            destination.parent.mkdir(exist_ok=True)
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
        if (out / name).resolve().is_relative_to(out.resolve()):
            (out / name).unlink(missing_ok=True)
