"""The on-disk cache: one folder for each result, named by a hash of all that went into it."""

import hashlib
import json
import math
import os
import shutil
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from time import time

import numpy as np
from filelock import FileLock, Timeout

from edgekit import distributed
from edgekit.progress import progress
from edgekit.runtime.arrays import Indices
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.storage.cache import cache_folder
from edgekit.runtime.version import __version__

# A piece of work on an entry. It returns bytes to append to the entry's files, by their names.
Job = Callable[[], dict[str, bytes]]

_DEFAULT_GB = 20
_SIZES = "sizes.json"
# An open entry outlives its deletion. This covers the time in which another job is still opening one.
_IN_USE_SECONDS = 600
_used_here: set[Path] = set()


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps([__version__, *parts], sort_keys=True).encode()).hexdigest()[:24]


def cap_bytes() -> float:
    text = os.environ.get("EDGEKIT_CACHE_GB") or str(_DEFAULT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise EdgekitError(f"EDGEKIT_CACHE_GB must be a number, such as {_DEFAULT_GB}, not {text!r}.")


def entry_path(kind: str, key: str) -> Path:
    return _entries() / f"{kind}-{key}"


def is_whole(entry: Path) -> bool:
    with suppress(OSError, ValueError):
        return all((entry / n).stat().st_size == size for n, size in json.loads((entry / _SIZES).read_bytes()).items())
    return False


def cached(kind: str, key: str, description: str, plan_jobs: Callable[[], Sequence[Job]]) -> Path:
    """The entry's folder, filled first if it is not whole. Processes share the jobs, and each machine writes a copy."""
    entry = entry_path(kind, key)
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds the user's photos
    _used_here.add(entry)
    with _lock(entry) if distributed.rank() == 0 else nullcontext():
        distributed.all_gather(None)  # the others look only once the main process has the lock
        whole, place = is_whole(entry), (socket.gethostname(), entry.resolve())
        if not all(distributed.all_gather(whole)):
            writes = distributed.all_gather(place).index(place) == distributed.rank() and not whole
            chunks = _chunks(description, plan_jobs(), writes)
            if writes:
                _write(entry, chunks)
                evict(cap_bytes(), spare_used=True)
            else:
                list(chunks)  # this process's share of the work
            distributed.all_gather(None)
        os.utime(entry)
    return entry


def in_batches(work: Callable[[Indices], dict[str, bytes]], count: int, size: int) -> list[Job]:
    """A job for each `size` of the rows 0 to `count`."""
    return [partial(work, np.arange(start, min(start + size, count))) for start in range(0, count, size)]


def _chunks(description: str, jobs: Sequence[Job], writes: bool) -> Iterator[tuple[str, bytes]]:
    with progress(description, len(jobs)) as show:
        for done, result in enumerate(distributed.run_for_writers(jobs, writes), 1):
            yield from result.items()
            show(done)


def stored_bytes() -> int:
    return sum(map(_size, _folders()))


def evict(cap: float, spare_used: bool) -> None:
    """Drops the least recently used entries beyond `cap`, but none that is being written."""
    total = 0
    for folder in sorted(_folders(), key=_last_used, reverse=True):
        total += _size(folder)
        in_use = spare_used and (folder in _used_here or time() - _last_used(folder) < _IN_USE_SECONDS)
        if total > cap and not in_use:
            with suppress(Timeout), _lock(folder).acquire(blocking=False):
                shutil.rmtree(folder, ignore_errors=True)


def _entries() -> Path:
    # A subfolder of our own: EDGEKIT_CACHE may name a folder with other things in it, and we evict.
    return cache_folder() / "edgekit-entries"


def _folders() -> list[Path]:
    return [path for path in _entries().glob("*") if path.is_dir()]


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _size(folder: Path) -> int:
    with suppress(OSError):  # another job may just be renaming or evicting it
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return 0


def _last_used(folder: Path) -> float:
    with suppress(OSError):
        return folder.stat().st_mtime
    return 0


def _write(entry: Path, chunks: Iterable[tuple[str, bytes]]) -> None:
    """Plain writes, since a full disk is an error there and a crash in a memory map."""
    unfinished = entry.with_suffix(f".partial{distributed.rank()}")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    try:
        sizes: dict[str, int] = {}
        for name, content in chunks:
            (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
            with (unfinished / name).open("ab") as file:
                file.write(content)
                sizes[name] = file.tell()
        (unfinished / _SIZES).write_text(json.dumps(sizes))
        if not is_whole(entry):  # machines may share a disk
            shutil.rmtree(entry, ignore_errors=True)
            unfinished.rename(entry)
    except OSError as error:
        if not is_whole(entry):
            error.filename = error.filename or str(entry.parent)
            raise
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
