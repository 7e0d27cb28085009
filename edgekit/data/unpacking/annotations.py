"""Boxes on photos, as COCO, YOLO and Pascal VOC record them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from edgekit.data.readers.finder import PhotoFinder
from edgekit.data.readers.label_tables import class_folder_of
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.class_folders import split_named
from edgekit.runtime.inputs.files import PHOTO_SUFFIXES, suffix_of, walk_files

_PEEK = 1 << 16  # bytes
_COCO_KEY = re.compile(rb'"(annotations|categories|images)"\s*:\s*\[')
_YOLO_NAMES = ("classes.txt", "obj.names", "_darknet.labels")
_TABLES = (".csv", ".tsv", ".jsonl", ".xlsx", ".xlsm")


class Box(NamedTuple):
    label: str
    left: float
    top: float
    right: float
    bottom: float


class Annotated(NamedTuple):
    photo: str
    split: str  # may be empty
    size: tuple[float, float] | None  # the width and height that the boxes refer to; None for the photo's own
    boxes: list[Box]


def find_annotated(root: Path, files: list[str]) -> list[Annotated]:
    """`files` are all below a folder, or the one that was named. In a folder, tables and class folders come first."""
    if root.is_file():
        return _of_named_file(root)
    photos = [file for file in files if suffix_of(file) in PHOTO_SUFFIXES]
    if any(suffix_of(file) in _TABLES and len(Path(file).relative_to(root).parts) <= 2 for file in files):
        return []
    one_of_each_folder = {photo.rpartition(os.sep)[0]: photo for photo in photos}.values()
    folders = {class_folder_of(photo, root) for photo in one_of_each_folder}
    if len({name for name in folders if not split_named(name)}) > 1 and not folders & {"images", "JPEGImages"}:
        return []
    return _coco(root, files) or _yolo(root, files) or _voc(root, files)


def _of_named_file(file: Path) -> list[Annotated]:
    if file.suffix.lower() == ".json":
        beside = file.absolute().parent
        return _coco(beside.parent if beside.name.lower() == "annotations" else beside, [str(file.absolute())])
    if file.suffix.lower() in (".yaml", ".yml"):
        return _yolo(file.parent, [str(file), *walk_files(file.parent)])
    return []


@contextmanager
def _reading(file: object, form: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, SyntaxError, yaml.YAMLError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise EdgekitError(f"{file} cannot be read as {form} boxes ({problem}).") from error


def _split_of(file: str, root: Path) -> str:
    return next(filter(None, map(split_named, Path(os.path.relpath(file, root)).parts[:-1])), "")


def _start_of(file: str) -> bytes:
    with Path(file).open("rb") as opened:
        return opened.read(_PEEK)


def _coco(root: Path, files: list[str]) -> list[Annotated]:
    lists = [Path(file) for file in files if suffix_of(file) == ".json" and _COCO_KEY.search(_start_of(file))]
    finder, found = PhotoFinder(root), []
    for file in [file for file in lists if file.name.startswith("instances")] or lists:
        in_name = next(filter(None, map(split_named, re.split(r"[_.-]", file.stem))), "")
        split = in_name or _split_of(str(file), root)
        with _reading(file, "COCO"):
            document, boxes = json.loads(file.read_bytes()), defaultdict(list)
            names = {category["id"]: str(category["name"]) for category in document["categories"]}
            for note in (note for note in document["annotations"] if not note.get("iscrowd")):
                left, top, width, height = map(float, note["bbox"])
                boxes[note["image_id"]].append(Box(names[note["category_id"]], left, top, left + width, top + height))
            for image in (image for image in document["images"] if image["id"] in boxes):
                beside, name = file.parent / image["file_name"], image["file_name"]
                photo = str(beside) if beside.is_file() else finder.find(name, split or "train", str(file))
                size = _size(image.get("width"), image.get("height"))
                found.append(Annotated(photo, split or _split_of(photo, root), size, boxes[image["id"]]))
    return found


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    return (float(width), float(height)) if float(width or 0) > 0 < float(height or 0) else None


def _yolo(root: Path, files: list[str]) -> list[Annotated]:
    texts = {str(Path(file)) for file in files if suffix_of(file) == ".txt"}
    photos = [file for file in files if texts and suffix_of(file) in PHOTO_SUFFIXES]
    pairs = [(photo, text) for photo in photos if (text := _yolo_text(photo, texts))]
    if not pairs:
        return []
    names, has_keypoints = _yolo_names(root, files)
    found = []
    for photo, text in pairs:
        with _reading(text, "YOLO"):
            lines = [line.split() for line in Path(text).read_text("utf-8-sig").splitlines() if line.strip()]
            boxes = [_yolo_box(names[int(words[0])], words[1:5] if has_keypoints else words[1:]) for words in lines]
        found += [Annotated(photo, _split_of(photo, root), (1, 1), boxes)] if boxes else []
    return found


def _yolo_text(photo: str, texts: set[str]) -> str | None:
    beside = str(Path(photo).with_suffix(".txt"))
    in_labels_folder = str(Path("labels".join(str(Path(photo).parent).rsplit("images", 1)), Path(beside).name))
    return next((text for text in (in_labels_folder, beside) if text in texts), None)


def _yolo_box(label: str, words: list[str]) -> Box:
    """A centre with a size, or the corners of a polygon."""
    numbers = list(map(float, words))
    if not all(-0.5 <= number <= 1.5 for number in numbers):
        raise ValueError("its numbers are no shares of the photo")
    if len(numbers) > 5:
        return Box(label, min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2]))
    x, y, width, height = numbers[:4]  # a fifth is a confidence
    return Box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _yolo_names(root: Path, files: list[str]) -> tuple[dict[int, str], bool]:
    """The classes by number, and whether keypoints follow each box."""
    for file in (file for file in files if suffix_of(file) in (".yaml", ".yml")):
        with _reading(file, "YOLO"):
            settings = yaml.load(Path(file).read_bytes(), yaml.BaseLoader)  # a class may be called no, or 007
            if isinstance(settings, dict) and (names := settings.get("names")):
                numbered = names.items() if isinstance(names, dict) else enumerate(names)
                return {int(number): str.strip(name) for number, name in numbered}, "kpt_shape" in settings
    for file in (file for file in files if Path(file).name.lower() in _YOLO_NAMES):
        with _reading(file, "YOLO"):
            return dict(enumerate(Path(file).read_text("utf-8-sig").splitlines())), False
    raise EdgekitError(f"{root} seems to hold YOLO boxes, but no class names. Add its data.yaml or classes.txt.")


def _voc(root: Path, files: list[str]) -> list[Annotated]:
    notes = [file for file in files if suffix_of(file) == ".xml" and b"<bndbox" in _start_of(file)]
    listed = {
        name: split
        for file in map(Path, files if notes else [])
        if file.parent.name == "Main" and (split := split_named(file.stem))
        for name in file.read_text("utf-8-sig", "replace").split()
    }
    photos = defaultdict(list)
    for file in (file for file in files if notes and suffix_of(file) in PHOTO_SUFFIXES and "Segmentation" not in file):
        photos[Path(file).stem].append(file)
    found = []
    for file in notes:
        with _reading(file, "Pascal VOC"):
            note = ElementTree.parse(file).getroot()
            boxes = [_voc_box(thing) for thing in note.findall("object")]
            size = _size(note.findtext("size/width"), note.findtext("size/height"))
        own = photos[Path(file).stem] or photos[Path(note.findtext("filename", "")).stem]
        own = [photo for photo in own if _split_of(photo, root) == _split_of(file, root)] or own
        if len(own) != 1:
            raise EdgekitError(f"{file} fits {len(own)} photos below {root}. Give it the name of its own photo.")
        found.append(Annotated(own[0], listed.get(Path(file).stem) or _split_of(own[0], root), size, boxes))
    return found


def _voc_box(thing: ElementTree.Element) -> Box:
    sides = (float(thing.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax"))
    return Box(thing.findtext("name", "").strip(), *sides)
