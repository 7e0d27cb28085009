"""Reading class folders, with or without train, val and test folders above them."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from .errors import EdgekitError, suggestion
from .files import is_photo, visible_entries, walk_photos

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
UNSPLIT = "all"


@dataclass(frozen=True)
class LabelledPhoto:
    path: str
    label: str


def split_named(folder_name: str) -> str | None:
    return _SPLIT_NAMES.get(folder_name.lower())


def _holds_classes(folder: Path) -> bool:
    """A class may be called "train" or "valid". A split has photos in subfolders."""
    return any(Path(photo).parent != folder for photo in walk_photos(folder))


def few_shot_folders(root: Path) -> dict[str, Path]:
    """Those of `base`, `val` and `novel` that `root` has, if it is laid out so."""
    named = {split_named(e.name) or e.name.lower(): Path(e.path) for e in visible_entries(root) if e.is_dir()}
    splits = {name: folder for name, folder in named.items() if name in ("base", "val", "novel")}
    among_classes = len(splits) == 1 and bool(named.keys() - {*splits, "test"})
    if "train" in named or among_classes or not any(_holds_classes(splits[name]) for name in splits.keys() - {"val"}):
        return {}
    return {"novel": named["test"], **splits} if "test" in named else splits


def find_splits(root: Path) -> dict[str, Path]:
    """The folders of `train`, `val` and `test`; or `root` as `UNSPLIT`, if it holds class folders itself."""
    if not root.is_dir():
        raise EdgekitError(f"There is no folder {root}. Name a folder that holds one subfolder for each class.")
    folders = [Path(entry.path) for entry in visible_entries(root) if entry.is_dir()]
    if few_shot_folders(root).keys() > {"base"}:
        raise EdgekitError(
            f"{root} is split by class. To train on it, choose a few-shot recipe such as --recipe fewshot. "
            "To evaluate, add --way 5 --shot 1. Or name one of its folders."
        )
    splits: dict[str, Path] = {}
    for folder in folders:
        split = split_named(folder.name)
        if split and _holds_classes(folder):
            if split in splits:
                raise EdgekitError(f"{splits[split]} and {folder} both hold the {split} photos. Keep one.")
            splits[split] = folder
    others = [f for f in folders if not split_named(f.name) and any(walk_photos(f))]
    if splits and others and "train" not in splits:
        raise EdgekitError(
            f"{root} mixes a split ({next(iter(splits.values())).name}) with class folders ({others[0].name}). "
            "Move the class folders into train/."
        )
    return splits or {UNSPLIT: root}


def read_classes(folder: Path) -> list[LabelledPhoto]:
    """The photos below each subfolder, labelled with that subfolder's name."""
    entries = visible_entries(folder)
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


def training_folder(root: Path, splits: dict[str, Path]) -> Path:
    folder = splits.get("train") or splits.get(UNSPLIT)
    if folder is None:
        raise EdgekitError(f"{root} has no train/ folder with photos. Add one, with a subfolder for each class.")
    return folder


def evaluation_folder(root: Path) -> Path:
    splits = find_splits(root)
    return next(splits[name] for name in ("test", "val", "train", UNSPLIT) if name in splits)


def match_classes(photos: list[LabelledPhoto], classes: list[str], owner: str) -> list[LabelledPhoto]:
    """The photos with their labels spelled as in `classes`. Letter case is ignored where that is clear."""
    folded: dict[str, list[str]] = {}
    for name in classes:
        folded.setdefault(name.casefold(), []).append(name)
    matched = []
    for photo in photos:
        names = folded.get(photo.label.casefold(), [])
        if photo.label not in names and len(names) != 1:
            raise EdgekitError(
                f"{photo.path} is in the class '{photo.label}', which {owner} does not have. "
                f"Rename or remove that folder. {suggestion(photo.label, classes)}"
            )
        matched.append(LabelledPhoto(photo.path, photo.label if photo.label in names else names[0]))
    return matched


def class_name(spelled: str, origin: str) -> str:
    # macOS spells accents as two characters, and other systems as one.
    name = unicodedata.normalize("NFC", spelled)
    if not name or any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise EdgekitError(
            f"The name of {origin!r} is empty, or has a line break or an unreadable character. Rename it."
        )
    return name
