"""Photos that are labelled by the folder they lie in, and folders that only seem to be classes."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Sequence

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.files import (
    PHOTO_SUFFIXES,
    UNREADABLE_SUFFIXES,
    is_own_output,
    suffix_of,
    visible_entries,
    walk_files,
    walk_photos,
)
from edgekit.runtime.inputs.labels import LabelledPhoto, folded, refuse_too_many, some_of, unified_classes

TRUST_FOLDERS = "If the folders are the classes after all, add --label-column folder."
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages"}
# With one of these, "train" names a part of a data set and not a vehicle.
_FILLER_WORDS = {*_IMAGE_WORDS, "photos", "pics", "set", "data", "dataset", "dir", "split", "labels", "list"}


def split_named(name: str) -> str | None:
    """ "train", "val" or "test", for a name such as `Training`, `val2017` or `test_images`."""
    split, rest = _split_and_rest(name)
    return split if rest <= _FILLER_WORDS else None


def name_splits(names: Sequence[str]) -> dict[str, str]:
    """The split that each name stands for, if it does. `seg_train` does so only beside a name such as `seg_test`."""
    parts = {name: _split_and_rest(name) for name in names}
    kinds = Counter(rest for split, rest in set(parts.values()) if split)
    return {
        name: split for name, (split, rest) in parts.items() if split and (rest <= _FILLER_WORDS or kinds[rest] > 1)
    }


def photos_by_folder(folder: Path, remarks: list[str]) -> dict[str, list[str]]:
    """The photos below each subfolder that has any."""
    subfolders = [entry for entry in visible_entries(folder) if entry.is_dir()]
    refuse_too_many(len(subfolders), folder)
    found, without = {}, []
    for entry in (entry for entry in subfolders if not is_own_output(entry.path)):
        files = list(walk_files(entry.path))
        photos = [path for path in files if suffix_of(path) in PHOTO_SUFFIXES]
        others = [path for path in files if suffix_of(path) in UNREADABLE_SUFFIXES]
        if others and not photos:
            raise EdgekitError(
                f"{entry.path} holds only {Path(others[0]).suffix} files, which edgekit cannot read. "
                "Convert them to JPEG or PNG, or move the folder away."
            )
        if photos:
            found[entry.name] = photos
        elif files or not visible_entries(entry.path):  # a folder of runs or bundles needs no mention
            without.append(entry.name)
    if without:
        remarks.append(f"These folders of {folder} hold no photo, so they are no classes: {some_of(without)}.")
    return found


def read_classes(folder: Path, remarks: list[str], trusted: bool = False) -> list[LabelledPhoto]:
    """The photos below each subfolder, labelled with its name. Unless `trusted`, the names must look like classes."""
    found = photos_by_folder(folder, remarks)
    if not found:
        problem = "its photos have no class" if any(walk_photos(folder)) else "it holds no photos"
        raise EdgekitError(
            f"Cannot use {folder}: {problem}. Put photos in one subfolder for each class, or add a table of labels."
        )
    if not trusted and (doubt := doubt_about_classes(folder, found)):
        raise EdgekitError(f"{doubt} {TRUST_FOLDERS}")
    classes = unified_classes((name for name, paths in found.items() for _ in paths), folder, remarks)
    photos = [LabelledPhoto(path, classes[name]) for name, paths in found.items() for path in paths]
    return sorted(photos, key=lambda photo: photo.label)


def doubt_about_classes(folder: Path, found: dict[str, list[str]]) -> str | None:
    """Why these subfolders, with their photos, do not look like classes."""
    splits = name_splits(list(found))
    fillers = [name for name in splits if _split_and_rest(name)[1]]
    if len(set(splits.values())) > 1 or fillers:
        return (
            f"The folders {some_of(list(splits))} of {folder} look like splits, not classes. "
            "Put a folder for each class into them, or add a table of labels."
        )
    if len(found) > 1 and (containers := [name for name in found if name.lower() in _IMAGE_WORDS]):
        return f"The folder '{containers[0]}' of {folder} does not look like a class. Add a table of labels."
    inner = {name: {folded(e.name) for e in visible_entries(folder / name) if e.is_dir()} for name in found}
    owners = Counter(subfolder for own in inner.values() for subfolder in own)
    twins = [name for name, own in inner.items() if sum(owners[subfolder] > 1 for subfolder in own) > 1]
    if 2 * len(twins) > len(found):
        shared = sorted(subfolder for subfolder, count in owners.items() if count > 1)
        return (
            f"The folders {some_of(twins)} of {folder} hold the same subfolders, {some_of(shared)}, so those may be "
            "the classes. Merge them, or name one of the folders."
        )
    return None


def training_folder(root: Path) -> Path:
    """The folder of classes in `root`, for a device, which reads no tables."""
    for entry in visible_entries(root):
        if suffix_of(entry.name) in (".csv", ".tsv", ".jsonl", ".xlsx"):
            raise EdgekitError(f"runtime.pyz reads class folders, and cannot read {entry.path}. Use `edgekit enroll`.")
        if entry.is_dir() and split_named(entry.name) == "train" and photos_by_folder(Path(entry.path), []):
            return Path(entry.path)
    return root


def _split_and_rest(name: str) -> tuple[str | None, frozenset[str]]:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=set$)", " ", name).lower())
    splits = [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]
    return splits[0] if len(splits) == 1 else None, frozenset(words).difference(_SPLIT_WORDS)
