"""Data sets in the shapes that people really have. Each gives the right classes, or a message that names the cause."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import QUICK, command, load

import edgekit


def build(root, files):
    """A name with None becomes a photo unlike all others."""
    for seed, (name, content) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            pixels = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((48, 48)).save(root / name, "PNG")
        else:
            (root / name).write_text(content)
    return root


def photos(*folders, count=4):
    return {f"{folder}/{number}.png": None for folder in folders for number in range(count)}


def table(header, row, count=4):
    return "\n".join([header, *(row.format(n=n, label="ab"[n % 2], a=1 - n % 2, b=n % 2) for n in range(count))])


TWO, FOUR = {"a": 2, "b": 2}, {"a": 4, "b": 4}
JSON_LINES = table("", '{{"file_name": "{n}.png", "label": "{label}"}}')
ONE_HOT = table("filename, a, b", "{n}.png, {a}, {b}")


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        (
            photos("train_images", "test_images")
            | dict.fromkeys(["train.csv", "sample_submission.csv"], table("image_id,label", "{n}.png,{label}")),
            {"train": TWO},
        ),
        (photos("train", "test") | {"labels.csv": table("id,breed", "{n},{label}")}, {"all": TWO}),
        (
            photos("train", "valid") | {"train/_classes.csv": ONE_HOT, "valid/_classes.csv": ONE_HOT},
            {"train": TWO, "val": TWO},
        ),
        (
            photos("train", "test") | {"train/metadata.jsonl": JSON_LINES, "test/metadata.jsonl": JSON_LINES},
            {"train": TWO, "test": TWO},
        ),
        (
            photos("train/a", "train/b", "val") | {"val.csv": table("file,label", "{n}.png,{label}")},
            {"train": FOUR, "val": TWO},
        ),
        (
            photos("train", "val") | {"mine.csv": table("file,label", "train/{n}.png,{label}\nval/{n}.png,{label}")},
            {"train": TWO, "val": TWO},
        ),
        (photos("images") | {"list.txt": table("", "images/{n}.png {label}")}, {"all": TWO}),
        (photos("seg_train/a", "seg_train/b", "seg_test/a", "seg_test/b"), {"train": FOUR, "test": FOUR}),
        (photos("bullet_train", "test_tube"), {"all": {"bullet_train": 4, "test_tube": 4}}),
        (photos("valid", "invalid"), {"all": {"valid": 4, "invalid": 4}}),
        (photos("a", "b") | {"classes.txt": "1 a\n2 b", "notes.txt": "Taken in May."}, {"all": FOUR}),
        (photos("a", "b") | {"sizes.csv": table("file,width", "a/{n}.png,48\nb/{n}.png,48")}, {"all": FOUR}),
        (photos("Lime", count=5) | photos("lime", "Lime ", "1", "1.0"), {"all": {"1": 8, "Lime": 13}}),
    ],
)
def test_shapes_that_are_read(tmp_path, files, counts):
    assert edgekit.check(build(tmp_path, files)).counts == counts


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (photos("train_images", "test_images"), "look like splits"),
        (photos("train", "valid"), "look like splits"),
        (photos("images", "masks"), "'images' .* does not look like a class"),
        (photos("site1/a", "site1/b", "site2/a", "site2/b"), "hold the same subfolders, 'a', 'b'"),
        (photos("may", "june") | {"coco.json": '{"images": [{"file_name": "0.png"}]}'}, r"coco\.json seems to hold"),
        (photos("may", "june") | {"labels.ods": "?"}, r"labels\.ods seems to hold labels, and is an OpenDocument"),
        (photos("a", "b") | {"some.csv": "file,label\na/0.png,a\nb/0.png,b"}, r"some\.csv lacks 6 of the photos"),
        (photos("a", "b") | {"x.csv": table("file,label", "a/{n}.png,{label}\nb/{n}.png,b")}, "gives other classes"),
        (photos("a", "b") | {"c/1.CR2": "raw"}, r"holds only \.CR2 files"),
        (photos("a", "A"), "both"),
        (photos("a"), "one class"),
        (photos("a", "b", count=1), "none to validate on"),
        (photos("train/a", "train/b", "val/c"), "class 'c'"),
        (photos("a") | {"b/0.jpg": "no photo"}, "No photo of 'b' can be read"),
    ],
)
def test_check_and_distill_stop_with_the_same_message(tmp_path, files, message):
    root = build(tmp_path / "data", files)
    with pytest.raises(edgekit.EdgekitError, match=message) as checked:
        edgekit.check(root)
    with pytest.raises(edgekit.EdgekitError) as distilled:
        edgekit.distill(root, out=tmp_path / "run", overrides=QUICK)
    assert str(checked.value) == str(distilled.value)


@pytest.mark.parametrize(
    ("files", "remark"),
    [
        ({"loose.png": None}, "1 pictures have no label"),
        ({"a/1.NEF": "raw"}, "1 pictures are of a kind that edgekit cannot read"),
        ({"c/notes.pdf": ""}, "no classes: 'c'"),
    ],
)
def test_what_is_left_out_is_named(tmp_path, files, remark):
    assert remark in " ".join(edgekit.check(build(tmp_path, photos("a", "b") | files)).remarks)


def test_the_option_chooses_a_column_or_the_folders(tmp_path):
    build(
        tmp_path, photos("x", "y") | {"labels.csv": table("file,species,class", "x/{n}.png,{label},x\ny/{n}.png,c,y")}
    )
    assert edgekit.check(tmp_path, label_column="Species").classes == ["a", "b", "c"]
    assert edgekit.check(tmp_path, label_column="folder").labels_from == f"the folders in {tmp_path}"
    printed = command("check", ".", "--label-column", "class", cwd=tmp_path)
    assert "2 classes, from the column 'class' of labels.csv: 'x', 'y'." in printed.stdout
    assert printed.stderr.endswith("distill . --label-column class\n")


def test_edgekits_own_outputs_are_no_classes(run, bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(build(tmp_path, photos("a", "b")))
    shutil.copytree(run, "runs/mine")
    shutil.copytree(bundle, "bundles/mine")
    shutil.copytree(bundle, "a/model")
    edgekit.predict(run, "a/0.png", explain="explanations")
    result = json.loads(command("check", ".", "--json").stdout)
    assert (result["counts"], result["remarks"]) == ({"all": FOUR}, [])


@pytest.mark.parametrize(
    ("column", "label"),
    [("specimen_id", lambda n: n // 4 % 2), ("tag", lambda n: n // 4 % 2), ("patient", lambda n: n % 2)],
)
def test_a_specimen_stays_on_one_side(tmp_path, column, label):
    rows = [f"images/{n}.png,class{label(n)},s{n // 4}" for n in range(80)]
    data = load(
        build(tmp_path, photos("images", count=80) | {"labels.csv": "\n".join([f"file,label,{column}", *rows])})
    )
    train, val = ({int(path[7:-4]) // 4 for path in data.paths(rows)} for rows in (data.train, data.val))
    assert len(data.val) == 16 and not train & val
    assert f"kept together by '{column}'" in data.origin
