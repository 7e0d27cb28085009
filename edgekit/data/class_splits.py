"""Few-shot data, where whole classes are set aside: base to train on, val to choose by, and novel to test on."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgekit.data.readers.columns import column_choice
from edgekit.data.readers.layouts import Part, few_shot_folders, find_splits, folder_part, training_part
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.files import visible_entries
from edgekit.runtime.inputs.labels import LabelledPhoto, class_name
from edgekit.settings.recipe import DataSettings

Photos = list[LabelledPhoto]
ClassSplits = dict[str, Photos]  # base, val and novel

# By the number of classes in the data set: how many of them each paper validates on.
_VAL_CLASSES = {"rsad": {200: 50, 120: 20, 196: 17}, "ffsnet": {200: 50, 120: 30, 196: 49}}
_VAL_SHARE, _NOVEL_SHARE = 0.1, 0.2
_USUAL_WAY = 5


def fixed_splits(root: Path, protocol: str = "rsad") -> ClassSplits | None:
    """The splits of a folder that is laid out for few-shot work. The novel classes never depend on `protocol`."""
    entries = {entry.name.lower(): Path(entry.path) for entry in visible_entries(root)} if root.is_dir() else {}
    if "cub_200_2011" in entries:
        return fixed_splits(entries["cub_200_2011"], protocol)
    if official := _official_photos(entries):
        return _by_index(official, _VAL_CLASSES[protocol], root)
    if entries and (folders := few_shot_folders(root)):
        return {split: _classes_in(folders[split]) if split in folders else [] for split in ("base", "val", "novel")}
    return None


def disjoint_splits(parts: dict[str, Part]) -> ClassSplits | None:
    """Usual splits serve as well, if the training part shares no class with the others."""
    found = {split: part.photos() for split, part in parts.items()}
    others = found.get("val", []) + found.get("test", [])
    if "train" in found and others and not _names(found["train"]) & _names(others):
        return {"base": found["train"], "val": found.get("val", []), "novel": found.get("test", [])}
    return None


def training_splits(root: Path, settings: DataSettings, seed: int) -> tuple[Photos, Photos, str]:
    """The base photos, the validation photos, and their labels' origin. Training never gets the novel ones."""
    splits, origin = fixed_splits(root, settings.protocol), f"the folders in {root}"
    if splits is None:
        parts = find_splits(root, column_choice(settings))
        splits, origin = disjoint_splits(parts), training_part(root, parts).labelled.origin
    if splits is None:
        photos = training_part(root, parts).labelled.photos
        splits = {
            "val": [],
            **dict(zip(("base", "novel"), _set_aside(photos, _NOVEL_SHARE, seed, 4, root), strict=True)),
        }
    for first, second in (("base", "val"), ("base", "novel"), ("val", "novel")):
        if shared := _names(splits[first]) & _names(splits[second]):
            raise EdgekitError(
                f"{root} has the class '{min(shared)}' in both {first} and {second}. Few-shot splits share no class."
            )
    if len(_names(splits["val"])) == 1:
        raise EdgekitError(f"{root} has one validation class, and episodes need two. Add one, or remove val/.")
    base, val = (
        (splits["base"], splits["val"]) if splits["val"] else _set_aside(splits["base"], _VAL_SHARE, seed, 2, root)
    )
    return base, val, origin


def _classes_in(folder: Path) -> Photos:
    return folder_part(folder).photos()


def _names(photos: Photos) -> set[str]:
    return {photo.label.casefold() for photo in photos}


def _where(photos: Photos, keep: Callable[[str], bool]) -> Photos:
    return [photo for photo in photos if keep(photo.label)]


def _set_aside(photos: Photos, share: float, seed: int, keep: int, root: Path) -> tuple[Photos, Photos]:
    classes = sorted({photo.label for photo in photos})
    if len(classes) < keep + 2:
        raise EdgekitError(
            f"{root} has {len(classes)} classes to train on, and few-shot training needs {keep + 2} or more. "
            "For so few, use the default recipe."
        )
    count = max(round(share * len(classes)), min(_USUAL_WAY, len(classes) // 3), 2)
    held = {classes[index] for index in np.random.default_rng(seed).permutation(len(classes))[:count]}
    return _where(photos, lambda name: name not in held), _where(photos, held.__contains__)


def _by_index(photos: Photos, val_counts: dict[int, int], root: Path) -> ClassSplits:
    """Of the sorted classes, 3 mod 4 are novel and the first of 1 mod 4 validate."""
    classes = sorted({photo.label for photo in photos})
    if len(classes) not in val_counts:
        raise EdgekitError(
            f"{root} looks like CUB (200 classes), Stanford Dogs (120) or Cars (196), and has {len(classes)}. "
            "Complete it, or name the folder of classes itself."
        )
    val, novel = set(classes[1::4][: val_counts[len(classes)]]), set(classes[3::4])
    base = _where(photos, lambda name: name not in val and name not in novel)
    return {"base": base, "val": _where(photos, val.__contains__), "novel": _where(photos, novel.__contains__)}


def _official_photos(entries: dict[str, Path]) -> Photos:
    if "cars_annos.mat" in entries:
        return _cars(entries["cars_annos.mat"], entries["cars_annos.mat"], entries["cars_annos.mat"].parent)
    if {"devkit", "cars_train", "cars_test"} <= entries.keys():
        kit, name = entries["devkit"], "cars_test_annos_withlabels.mat"
        parts = {"cars_train": kit / "cars_train_annos.mat", "cars_test": entries.get(name, kit / name)}
        return [
            photo for folder, file in parts.items() for photo in _cars(file, kit / "cars_meta.mat", entries[folder])
        ]
    if "images" in entries and entries["images"].is_dir():
        folders = [entry.name for entry in visible_entries(entries["images"]) if entry.is_dir()]
        is_dogs = bool(folders) and all(name.startswith("n02") for name in folders)
        if is_dogs or "image_class_labels.txt" in entries or "classes.txt" in entries:
            return _classes_in(entries["images"])
    return []


def _cars(annotations: Path, names: Path, folder: Path) -> Photos:
    from scipy.io import loadmat

    try:
        classes = loadmat(str(names), simplify_cells=True)["class_names"]
        rows = loadmat(str(annotations), simplify_cells=True)["annotations"]
        files = [folder / (row.get("relative_im_path") or row["fname"]) for row in rows]
        labels = [class_name(str(classes[int(row["class"]) - 1]), str(names)) for row in rows]
    except Exception as error:  # SciPy raises its own kinds
        raise EdgekitError(f"{annotations} is not Stanford Cars' labelled list ({first_line(error)}).") from error
    return [LabelledPhoto(str(file), label) for file, label in zip(files, labels, strict=True)]
