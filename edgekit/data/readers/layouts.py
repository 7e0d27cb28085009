"""Finding the labelled photos of a data folder: in class folders or in tables, split or not."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgekit.data.readers.tables import TABLE_SUFFIXES, read_table
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.class_folders import read_classes
from edgekit.runtime.inputs.files import visible_entries, walk_photos
from edgekit.runtime.inputs.labels import LabelledPhoto

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
UNSPLIT = "all"


@dataclass(frozen=True)
class Part:
    """A split of the data: a folder of classes, a table, or some `rows` of a table."""

    path: Path
    rows: list[LabelledPhoto] | None = None

    def photos(self) -> list[LabelledPhoto]:
        if self.rows is not None:
            return self.rows
        return read_classes(self.path) if self.path.is_dir() else [row.photo for row in read_table(self.path)]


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


def find_splits(root: Path) -> dict[str, Part]:
    """Those of `train`, `val` and `test` that the data has; or all of it, as `UNSPLIT`."""
    if root.is_file():
        return _table_splits(root)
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
    if splits or len(others) > 1:
        return {split: Part(folder) for split, folder in splits.items()} or {UNSPLIT: Part(root)}
    tables = _tables_in(root)
    if not tables and not others and {"train", "test"} <= {split_named(folder.name) for folder in folders}:
        raise EdgekitError(f"The photos in {root} are split, and have no classes. Add class folders, or a train.csv.")
    return tables or {UNSPLIT: Part(root)}


def _tables_in(root: Path) -> dict[str, Part]:
    tables = [Path(entry.path) for entry in visible_entries(root) if entry.name.lower().endswith(TABLE_SUFFIXES)]
    named = {split_named(table.stem) or "": Part(table) for table in tables if split_named(table.stem)}
    tables = [table for table in tables if table.stem.lower() == "labels"] or tables
    if len(tables) > 1 and not named:
        raise EdgekitError(f"{root} holds {tables[0].name} and {tables[1].name}. Name the one with the labels as DATA.")
    return named or (_table_splits(tables[0]) if tables else {})


def _table_splits(table: Path) -> dict[str, Part]:
    if table.suffix.lower() not in (*TABLE_SUFFIXES, ".txt"):
        raise EdgekitError(
            f"{table} is no folder and no CSV file. Name a folder of classes, or save it as 'CSV UTF-8'."
        )
    rows = read_table(table)
    photos: dict[str, list[LabelledPhoto]] = {}
    is_split = any(row.split for row in rows)
    for row in rows:
        split = split_named(row.split or "train") if is_split else UNSPLIT
        if split is None:
            raise EdgekitError(f"{table}, line {row.line}: the split '{row.split}' is not train, val or test.")
        photos.setdefault(split, []).append(row.photo)
    return {split: Part(table, own) for split, own in photos.items()}


def training_part(root: Path, splits: dict[str, Part]) -> Part:
    part = splits.get("train") or splits.get(UNSPLIT)
    if part is None:
        raise EdgekitError(f"{root} has no train/ folder with photos. Add one, with a subfolder for each class.")
    return part


def evaluation_part(root: Path) -> tuple[Part, bool]:
    """The best photos to measure on, and whether they are held out from training."""
    splits = find_splits(root)
    name = next(name for name in ("test", "val", "train", UNSPLIT) if name in splits)
    own_name = root.resolve().name if root.is_dir() else root.stem
    return splits[name], (split_named(own_name) if name == UNSPLIT else name) in ("test", "val")
