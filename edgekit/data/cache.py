"""The on-disk cache: one folder for each result, named by a hash of all that went into it."""

import hashlib
import json
import math
import os
import shutil
import socket
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from time import time
from typing import IO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from edgekit import team
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.version import __version__

# A file's name, and the bytes to append to it.
Chunks = Iterable[tuple[str, bytes]]

_DEFAULT_GB = 20
_SIZES = "sizes.json"
# An open entry outlives its deletion. This covers the time in which another job is still opening one.
_IN_USE_SECONDS = 600
_used_here: set[Path] = set()


def cache_folder() -> Path:
    return Path(os.environ.get("EDGEKIT_CACHE") or user_cache_path("edgekit")).expanduser()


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


def cached(kind: str, key: str, build: Callable[[], Chunks]) -> Path:
    """The entry's folder, filled first if it is not whole. A team builds it together, and writes it once a machine."""
    entry = entry_path(kind, key)
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds the user's photos
    _used_here.add(entry)
    with _lock(entry) if team.rank() == 0 else nullcontext():
        team.gathered(None)  # the others look only once the leader has the lock
        whole, place = is_whole(entry), (socket.gethostname(), entry.resolve())
        if not all(team.gathered(whole)):
            if team.gathered(place).index(place) == team.rank() and not whole:
                _write(entry, build())
                evict(cap_bytes(), spare_used=True)
            else:
                for _ in build():
                    pass
            team.gathered(None)
        os.utime(entry)
    return entry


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


def _write(entry: Path, chunks: Chunks) -> None:
    """Plain writes, since a full disk is an error there and a crash in a memory map."""
    partial = entry.with_suffix(f".partial{team.rank()}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        with ExitStack() as closing:
            files: dict[str, IO[bytes]] = {}
            for name, content in chunks:
                if name not in files:
                    files[name] = closing.enter_context((partial / name).open("wb"))
                files[name].write(content)
            (partial / _SIZES).write_text(json.dumps({name: file.tell() for name, file in files.items()}))
        if not is_whole(entry):  # machines may share a disk
            shutil.rmtree(entry, ignore_errors=True)
            partial.rename(entry)
    except OSError as error:
        if not is_whole(entry):
            error.filename = error.filename or str(entry.parent)
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
