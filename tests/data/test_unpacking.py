import json
import shutil
import zipfile

import openpyxl
import pyarrow
import pytest
import torch
from PIL import Image
from pyarrow import parquet
from samples import COLOURS, load, write_photos
from torch.utils.data import TensorDataset

import edgekit
from edgekit.data.unpacking import unpacked

SCENES = 6
BOXES = {"red": (0, 0, 40, 20), "blue": (50, 30, 100, 50)}  # on photos of 100x50


@pytest.fixture
def folders(tmp_path):
    return write_photos(tmp_path / "photos", 4)


def rows_of(folders):
    return [(file, file.parent.name) for file in sorted(folders.glob("*/*.jpg"))]


def as_zip(folders):
    return shutil.make_archive(folders.parent / "archive", "zip", folders.parent, folders.name)


def as_workbook(folders):
    book = openpyxl.Workbook()
    for row in [["Week 3"], [], ["File", "Label"], *([str(f.relative_to(folders)), c] for f, c in rows_of(folders))]:
        book.active.append(row)
    book.save(folders / "labels.xlsx")
    return folders / "labels.xlsx"


def as_parquet(folders):
    names = list(COLOURS)
    records = [{"image": {"bytes": f.read_bytes(), "path": None}, "label": names.index(c)} for f, c in rows_of(folders)]
    features = json.dumps({"info": {"features": {"label": {"names": names}}}})
    table = pyarrow.Table.from_pylist(records).replace_schema_metadata({"huggingface": features})
    parquet.write_table(table, folders.parent / "photos.parquet")
    return folders.parent / "photos.parquet"


@pytest.mark.parametrize("pack", [as_zip, as_workbook, as_parquet])
def test_a_packed_form_holds_what_the_folders_hold(folders, pack):
    assert list(edgekit.check(pack(folders)).counts.values()) == [dict.fromkeys(COLOURS, 4)]


def write_coco(root):
    images = [{"id": n, "file_name": f"{n}.png", "width": 100, "height": 50} for n in range(SCENES)]
    notes = [
        {"image_id": n, "category_id": kind, "bbox": [left, top, right - left, bottom - top]}
        for n in range(SCENES)
        for kind, (left, top, right, bottom) in enumerate(BOXES.values())
    ]
    kinds = [{"id": kind, "name": name} for kind, name in enumerate(BOXES)]
    (root / "instances.json").write_text(json.dumps({"images": images, "annotations": notes, "categories": kinds}))


def write_yolo(root):
    (root / "labels").mkdir()
    (root / "data.yaml").write_text("names: [red, blue]")
    for n in range(SCENES):
        (root / f"labels/{n}.txt").write_text("0 0.2 0.2 0.4 0.4\n1 0.75 0.8 0.5 0.4\n")


def write_voc(root):
    (root / "Annotations").mkdir()
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    things = "".join(f"<object><name>{c}</name><bndbox>{sides.format(*b)}</bndbox></object>" for c, b in BOXES.items())
    for n in range(SCENES):
        (root / f"Annotations/{n}.xml").write_text(f"<annotation>{things}</annotation>")


@pytest.mark.parametrize("annotate", [write_coco, write_yolo, write_voc])
def test_boxes_become_crops_and_one_photos_crops_stay_together(tmp_path, annotate):
    (tmp_path / "images").mkdir()
    for n in range(SCENES):
        image = Image.new("RGB", (100, 50), "white")
        for name, box in BOXES.items():
            image.paste(tuple(value + n for value in COLOURS[name]), box)
        image.save(tmp_path / f"images/{n}.png")
    annotate(tmp_path)
    data = load(unpacked(tmp_path).root, find_copies=False)
    for row, label in enumerate(data.labels):
        assert abs(data.pixels[row].astype(int) - COLOURS[data.classes[label]]).max() < SCENES
    scenes = [{path.partition("/")[0] for path in data.paths(rows)} for rows in (data.train, data.val)]
    assert len(data.files) == 2 * SCENES and scenes[1] and not scenes[0] & scenes[1]


@pytest.mark.parametrize("member", ["../outside.jpg", "/outside.jpg", "a/../../outside.jpg", "..\\outside.jpg"])
def test_no_member_lands_outside_the_cache(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr(member, "x")
    with pytest.raises(edgekit.EdgekitError, match="outside its folder"):
        edgekit.check(tmp_path / "data.zip")


def test_an_archive_that_the_cache_cannot_hold_is_refused(folders, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE_GB", "0.000001")
    with pytest.raises(edgekit.EdgekitError, match="unpacks to"):
        edgekit.check(as_zip(folders))


@pytest.mark.parametrize(("name", "kind"), [("a.tar.gz", "tar archive"), ("a.h5", "HDF5"), ("a.zip", "no zip archive")])
def test_other_formats_are_refused_by_name(tmp_path, name, kind):
    (tmp_path / name).write_text("?")
    with pytest.raises(edgekit.EdgekitError, match=kind):
        edgekit.check(tmp_path / name)


def test_a_dataset_of_tensors_must_not_be_normalised():
    images, labels = torch.rand(8, 3, 20, 20), torch.arange(8) % 2
    assert edgekit.check(TensorDataset(images, labels)).classes == ["0", "1"]
    with pytest.raises(edgekit.EdgekitError, match="normalised"):
        edgekit.check(TensorDataset(images - 0.5, labels))
