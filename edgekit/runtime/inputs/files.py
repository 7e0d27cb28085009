"""Finding photos on disk."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable, Iterator

from edgekit.runtime.errors import EdgekitError

_JPEG = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"}
_OTHER = {".png", ".webp", ".avif", ".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
PHOTO_SUFFIXES = _JPEG | _OTHER
VIDEO_SUFFIXES = {".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".mts", ".wmv"}
# Pictures that edgekit cannot train on: cameras' raw files, medical and layered formats, and videos.
UNREADABLE_SUFFIXES = {
    *(".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".dng", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw"),
    *(".dcm", ".nii", ".svs", ".fits", ".jp2", ".jxl", ".exr", ".hdr", ".psd", ".tga", ".npy"),
    *VIDEO_SUFFIXES,
}
# Entries that only a run, a bundle or a demo has together.
_OWN_OUTPUTS = ({"run.json", "student.safetensors"}, {"manifest.json", "labels.txt", "reference"}, {".edgekit-demo"})
_OWN_NAME = re.compile(r"edgekit-demo(-\d+)?")
_HEAT_MAP = re.compile(r".*-heat(-\d+)?\.jpg")
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without what operating systems and notebooks leave there."""
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name not in _SYSTEM_FOLDERS]
    return sorted(visible, key=lambda entry: entry.name)


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def walk_files(folder: str | Path, _above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every file below a folder, spelled from the folder as given. Links are followed, loops are not.

    Subfolders that edgekit wrote are left out, as their images are nobody's photos.
    """
    real = Path(folder).resolve()
    if real in _above:
        return
    for entry in visible_entries(folder):
        if not entry.is_dir():
            yield entry.path
        elif not is_own_output(entry.path):
            yield from walk_files(entry.path, (*_above, real))


def walk_photos(folder: str | Path) -> Iterator[str]:
    return (path for path in walk_files(folder) if suffix_of(path) in PHOTO_SUFFIXES)


def is_own_output(folder: str | Path) -> bool:
    """Whether it is a run, a bundle, a demo, or a folder of heat maps."""
    path = Path(folder)
    if _OWN_NAME.fullmatch(path.name) or any(all((path / name).exists() for name in own) for own in _OWN_OUTPUTS):
        return True
    with os.scandir(path) as entries:
        names = (entry.name for entry in entries if not entry.name.startswith("."))
        return bool(_HEAT_MAP.fullmatch(next(names, ""))) and all(map(_HEAT_MAP.fullmatch, names))


def expand_photos(paths: Iterable[str | Path]) -> list[str]:
    """Files as they are, and folders replaced by their photos."""
    found: list[str] = []
    for path in paths:
        photos = list(walk_photos(path)) if Path(path).is_dir() else [str(path)]
        if not photos:
            raise EdgekitError(f"{path} holds no photos. Name a folder with JPEG, PNG or similar files.")
        found += photos
    return found
