"""Photos that are labelled by the folder they lie in."""

from __future__ import annotations

from pathlib import Path

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.files import is_photo, visible_entries, walk_photos
from edgekit.runtime.inputs.labels import LabelledPhoto, class_name, refuse_too_many


def read_classes(folder: Path) -> list[LabelledPhoto]:
    """The photos below each subfolder, labelled with that subfolder's name."""
    entries = visible_entries(folder)
    refuse_too_many(sum(entry.is_dir() for entry in entries), folder)
    photos = [
        LabelledPhoto(path, class_name(entry.name, entry.path))
        for entry in entries
        if entry.is_dir()
        for path in walk_photos(entry.path)
    ]
    if not photos:
        problem = "its photos have no class" if any(map(is_photo, entries)) else "it holds no photos"
        raise EdgekitError(f"Cannot use {folder}: {problem}. Put photos in one subfolder for each class.")
    return photos


def training_folder(root: Path) -> Path:
    return root / "train" if (root / "train").is_dir() else root
