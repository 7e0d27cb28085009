"""The on-disk cache: one folder for each result, named by a hash of all that went into it."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from time import time

from filelock import FileLock
from platformdirs import user_cache_path

from edgekit.runtime.version import __version__

MAX_BYTES = 20 * 10**9
_IN_USE_SECONDS = 24 * 3600


def cache_folder() -> Path:
    return Path(os.environ.get("EDGEKIT_CACHE") or user_cache_path("edgekit")).expanduser()


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps([__version__, *parts], sort_keys=True).encode()).hexdigest()[:24]


def entry_path(kind: str, key: str) -> Path:
    # A subfolder of our own: EDGEKIT_CACHE may name a folder with other things in it, and we evict.
    return cache_folder() / "edgekit-entries" / f"{kind}-{key}"


def cached(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The entry's folder, which `build` fills first if it is not there. An entry is whole or absent."""
    entry = entry_path(kind, key)
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds the user's photos
    with FileLock(entry.with_suffix(".lock")):
        if not entry.is_dir():
            _evict(entry.parent)
            partial = entry.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        os.utime(entry)
    return entry


def _evict(entries: Path) -> None:
    """Drops the least recently used entries beyond the size cap, sparing those a running job may need."""
    total = 0
    whole = [path for path in entries.iterdir() if not path.suffix]
    for entry in sorted(whole, key=lambda path: -path.stat().st_mtime):
        total += sum(file.stat().st_size for file in entry.iterdir())
        if total > MAX_BYTES and time() - entry.stat().st_mtime > _IN_USE_SECONDS:
            shutil.rmtree(entry, ignore_errors=True)
