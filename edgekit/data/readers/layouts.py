"""Finding the labelled photos of a data folder: in class folders or in tables, split or not."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from edgekit.data.readers.columns import FOLDER, ColumnChoice
from edgekit.data.readers.finder import PhotoFinder
from edgekit.data.readers.label_files import label_files_in, refuse_unreadable
from edgekit.data.readers.label_tables import UNSPLIT, read_labels, refuse_rival_folders
from edgekit.data.readers.tables import TABLE_SUFFIXES
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.class_folders import name_splits, read_classes, split_named
from edgekit.runtime.inputs.files import (
    PHOTO_SUFFIXES,
    UNREADABLE_SUFFIXES,
    is_own_output,
    suffix_of,
    visible_entries,
    walk_files,
    walk_photos,
)
from edgekit.runtime.inputs.labels import LabelledPhoto
from edgekit.runtime.logs import log

AUTOMATIC = ColumnChoice()


@dataclass(frozen=True)
class Labelled:
    photos: list[LabelledPhoto]
    origin: str  # where the labels came from, in words
    remarks: list[str]  # what was skipped or merged


@dataclass(frozen=True)
class Part:
    """A split of the data. It is read when first asked for, so that a fault in one does not block the others."""

    path: Path
    reader: Callable[[], Labelled]

    @cached_property
    def labelled(self) -> Labelled:
        return self.reader()

    def photos(self) -> list[LabelledPhoto]:
        """Also logs what was skipped."""
        for remark in self.labelled.remarks:
            log.warning("%s", remark)
        return self.labelled.photos


def find_splits(root: Path, choice: ColumnChoice = AUTOMATIC) -> dict[str, Part]:
    """Those of `train`, `val` and `test` that the data has; or all of it, as `UNSPLIT`."""
    if root.is_file():
        refuse_unreadable(root, is_named=True)
        return _table_splits(root, PhotoFinder(root.parent), choice, beside_folders=False)
    if not root.is_dir():
        raise EdgekitError(f"There is no folder {root}. Name a folder that holds one subfolder for each class.")
    if few_shot_folders(root).keys() > {"base"}:
        raise EdgekitError(
            f"{root} is split by class. To train on it, choose a few-shot recipe such as --recipe fewshot. "
            "To evaluate, add --way 5 --shot 1. Or name one of its folders."
        )
    finder = PhotoFinder(root)
    files = _label_files(root, finder, choice)
    splits, tables = _split_folders(root, choice), _by_split(files, "list")
    if "train" in tables:  # it may have a split column
        splits |= _table_splits(tables["train"], finder, choice, beside_folders=True, split="train")
    for split in tables.keys() - {"train"}:
        splits[split] = Part(tables[split], partial(_read_split_table, tables[split], finder, choice, split))
    if (rest := [file for file in files if file not in tables.values()]) and "train" not in tables:
        whole = _table_splits(_only_table(root, rest), finder, choice, beside_folders=True)
        splits = _joined(splits, whole, root)
    if splits and not {"train", UNSPLIT} & splits.keys() and _class_like_folders(root):
        raise EdgekitError(
            f"{root} mixes a split ({next(iter(splits.values())).path.name}) with class folders "
            f"({_class_like_folders(root)[0]}). Move the class folders into train/."
        )
    return splits or {UNSPLIT: folder_part(root, choice)}


def folder_part(folder: Path, choice: ColumnChoice = AUTOMATIC) -> Part:
    return Part(folder, partial(_read_folders, folder, choice))


def training_part(root: Path, splits: dict[str, Part]) -> Part:
    part = splits.get("train") or splits.get(UNSPLIT)
    if part is None:
        raise EdgekitError(f"{root} has no train/ folder with photos. Add one, with a subfolder for each class.")
    return part


def evaluation_part(root: Path, choice: ColumnChoice = AUTOMATIC) -> tuple[Part, bool]:
    """The best photos to measure on, and whether they are held out from training."""
    splits = find_splits(root, choice)
    name = next(name for name in ("test", "val", "train", UNSPLIT) if name in splits)
    own_name = root.resolve().name if root.is_dir() else root.stem
    return splits[name], (split_named(own_name) if name == UNSPLIT else name) in ("test", "val")


def unused_files(root: Path, used: Iterable[str]) -> Iterator[str]:
    """A remark on each kind of picture below a folder that has no label, or cannot be read."""
    known = set(map(os.path.normpath, used))
    files = [path for path in walk_files(root) if os.path.normpath(path) not in known] if root.is_dir() else []
    kinds = {"have no label": PHOTO_SUFFIXES, "are of a kind that edgekit cannot read": UNREADABLE_SUFFIXES}
    for reason, suffixes in kinds.items():
        if left := [path for path in files if suffix_of(path) in suffixes]:
            yield f"{len(left)} pictures {reason} and are not used, such as {left[0]}."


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


def _label_files(folder: Path, finder: PhotoFinder, choice: ColumnChoice) -> list[Path]:
    if choice.label == FOLDER and not (choice.group or choice.split):
        return []
    files = label_files_in(folder, finder)
    return [file for file in files if file.suffix.lower() in TABLE_SUFFIXES] or files


def _photo_folders(root: Path) -> list[Path]:
    folders = [Path(entry.path) for entry in visible_entries(root) if entry.is_dir()]
    return [folder for folder in folders if not is_own_output(folder) and any(walk_photos(folder))]


def _class_like_folders(root: Path) -> list[str]:
    names = [folder.name for folder in _photo_folders(root)]
    others = sorted(set(names) - name_splits(names).keys())
    return others if len(others) > 1 else []


def _by_split(paths: list[Path], verb: str) -> dict[str, Path]:
    by_name = {path.stem if path.is_file() else path.name: path for path in paths}
    found: dict[str, Path] = {}
    for name, split in name_splits(list(by_name)).items():
        if split in found:
            raise EdgekitError(f"{found[split]} and {by_name[name]} both {verb} the {split} photos. Keep one.")
        found[split] = by_name[name]
    return found


def _split_folders(root: Path, choice: ColumnChoice) -> dict[str, Part]:
    """Those with labels of their own: class folders, or a table inside."""
    folders = _photo_folders(root)
    named = name_splits([folder.name for folder in folders])
    inside = {folder: _label_files(folder, PhotoFinder(folder), choice) for folder in folders if folder.name in named}
    labelled = _by_split([folder for folder, files in inside.items() if files or _holds_classes(folder)], "hold")
    return {
        split: Part(path, partial(_read_split_folder, path, inside[path], choice)) for split, path in labelled.items()
    }


def _read_split_folder(folder: Path, files: list[Path], choice: ColumnChoice) -> Labelled:
    if not files:
        return _read_folders(folder, choice)
    return _read_split_table(_only_table(folder, files), PhotoFinder(folder), choice, UNSPLIT)


def _read_folders(folder: Path, choice: ColumnChoice) -> Labelled:
    if choice.label not in (None, FOLDER):
        raise EdgekitError(f"{folder} has no table with a column '{choice.label}'. Leave --label-column out.")
    remarks: list[str] = []
    return Labelled(read_classes(folder, remarks, choice.label == FOLDER), f"the folders in {folder}", remarks)


def _read_split_table(table: Path, finder: PhotoFinder, choice: ColumnChoice, split: str) -> Labelled:
    parts = _table_splits(table, finder, choice, beside_folders=True, split=split)
    if len(parts) > 1:
        raise EdgekitError(f"{table} holds several splits, though it stands for one. Name it as DATA.")
    return next(iter(parts.values())).labelled


def _only_table(folder: Path, files: list[Path]) -> Path:
    chosen = [file for file in files if file.stem.lower() == "labels"] or files
    if len(chosen) > 1:
        raise EdgekitError(
            f"{folder} holds {chosen[0].name} and {chosen[1].name}. Name the one with the labels as DATA."
        )
    return chosen[0]


def _table_splits(
    table: Path, finder: PhotoFinder, choice: ColumnChoice, *, beside_folders: bool, split: str = UNSPLIT
) -> dict[str, Part]:
    refuse_unreadable(table)
    remarks: list[str] = []
    labels = read_labels(table, finder, choice, split, remarks)
    if beside_folders and not choice.label:
        refuse_rival_folders(table, labels, finder.root)
    return {
        name: Part(table, partial(Labelled, photos, labels.origin, remarks)) for name, photos in labels.splits.items()
    }


def _joined(folders: dict[str, Part], table: dict[str, Part], root: Path) -> dict[str, Part]:
    """A table without splits, beside split folders, labels each photo in the split that it lies in."""
    if UNSPLIT not in table:
        return folders | table
    part, named = table[UNSPLIT], name_splits([folder.name for folder in _photo_folders(root)])
    found: dict[str, list[LabelledPhoto]] = {}
    for photo in part.labelled.photos:
        found.setdefault(named.get(Path(os.path.relpath(photo.path, root)).parts[0], "train"), []).append(photo)
    if not folders and found.keys() == {"train"}:
        return table
    return folders | {name: Part(part.path, partial(replace, part.labelled, photos=own)) for name, own in found.items()}
