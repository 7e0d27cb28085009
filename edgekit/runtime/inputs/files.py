"""Finding photos on disk."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable, Iterator

from edgekit.runtime.errors import EdgekitError

_JPEG = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"}
_OTHER = {".png", ".webp", ".avif", ".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
PHOTO_SUFFIXES = _JPEG | _OTHER
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without what operating systems and notebooks leave there."""
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name not in _SYSTEM_FOLDERS]
    return sorted(visible, key=lambda entry: entry.name)


def is_photo(entry: os.DirEntry[str]) -> bool:
    return Path(entry.name).suffix.lower() in PHOTO_SUFFIXES and not entry.is_dir()


def walk_photos(folder: str | Path, _above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every photo below a folder, spelled from the folder as given. Links are followed, loops are not."""
    real = Path(folder).resolve()
    if real in _above:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from walk_photos(entry.path, (*_above, real))
        elif is_photo(entry):
            yield entry.path


def expand_photos(paths: Iterable[str | Path]) -> list[str]:
    """Files as they are, and folders replaced by their photos."""
    found: list[str] = []
    for path in paths:
        photos = list(walk_photos(path)) if Path(path).is_dir() else [str(path)]
        if not photos:
            raise EdgekitError(f"{path} holds no photos. Name a folder with JPEG, PNG or similar files.")
        found += photos
    return found
