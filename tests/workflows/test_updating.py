import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, strategies
from samples import COLOURS, QUICK, TINY_TEACHER, command, write_photos

import edgekit
from edgekit.data.pixels import file_digest
from edgekit.data.splits import hold_out
from edgekit.evaluation.paired import Paired
from edgekit.runs.reading import Run


@pytest.fixture(scope="module")
def grown(photos, tmp_path_factory):
    """Without blue, with yellow, with more reds, and with every file renamed."""
    root = tmp_path_factory.mktemp("grown")
    for file in [*photos.glob("train/red/*"), *photos.glob("train/green/*")]:
        (root / file.parent.name).mkdir(exist_ok=True)
        shutil.copy(file, root / file.parent.name / f"old-{file.name}")
    return write_photos(root, 12, seed=5, colours={"yellow": (240, 230, 30), "red": COLOURS["red"]})


@pytest.fixture(scope="module")
def continued(run, grown, tmp_path_factory):
    return edgekit.distill(grown, from_run=run, epochs=8, out=tmp_path_factory.mktemp("continued"))


def digests(run, root, side):
    return {file_digest(str(root / path)) for path in Run(run).split()[side]}


def test_a_run_continues_with_other_classes_and_no_photo_changes_sides(run, photos, grown, continued):
    assert continued.classes == ["green", "red", "yellow"] and continued.val_top1 == 100
    assert not digests(run, photos, "train") & digests(continued.run, grown, "val")
    assert not digests(run, photos, "val") & digests(continued.run, grown, "train")
    assert digests(run, photos, "train") <= Run(continued.run).sides().train.keys()  # blue too, in case it returns


def test_a_teacher_run_never_validates_on_what_it_learned(run, photos, tmp_path):
    student = edgekit.distill(photos, teacher=run, seed=7, out=tmp_path, overrides=QUICK | {"train.epochs": 1})
    assert Run(student.run).split()["val"] == Run(run).split()["val"]


@given(strategies.integers(0, 99), strategies.integers(4, 30), strategies.integers(0, 30))
def test_sides_stay_as_data_grows(seed, count, more):
    random = np.random.default_rng(seed)
    labels, groups = random.integers(3, size=count + more), random.integers(count, size=count + more)
    before = hold_out(labels[:count], 0.2, seed)
    sides = tuple(np.isin(np.arange(count + more), rows) for rows in before)
    after = hold_out(labels, 0.2, seed + 1, np.unique(groups, return_inverse=True)[1], sides)
    assert all(set(old) <= set(new) for old, new in zip(before, after, strict=True))


def test_models_with_different_classes_are_compared(bundle, continued, photos):
    result = edgekit.compare(bundle, continued.run, photos)
    assert (result.count, result.change, result.regressed) == (14, 0, False)
    assert (result.added, result.removed) == (["yellow"], ["blue"])
    assert [(each.old, each.new) for each in result.per_class if each.name == "blue"] == [(100, None)]


def test_a_regression_fails_the_command(bundle, photos, tmp_path):
    swapped = write_photos(tmp_path / "data", 3, colours={"red": COLOURS["green"], "green": COLOURS["red"]})
    worse = edgekit.enroll(bundle, swapped, out=tmp_path / "worse", replace=True).bundle
    done = command("compare", bundle, worse, photos, "--json")
    result = json.loads(done.stdout)
    assert done.returncode == 1 and result["change"] == -100 and len(result["flips"]) == 14
    assert not edgekit.compare(worse, bundle, photos).regressed


def test_the_paired_test_is_mcnemars():
    assert Paired(100, 0, 6).is_regression() and not Paired(100, 0, 5).is_regression()  # p is 1/32 and 1/16
    assert Paired(1600, 86, 150).bounds95 == pytest.approx((-5.87, -2.12), abs=0.01)


def test_suggestions_come_least_sure_first_in_a_table_that_trains(tmp_path):
    data = write_photos(tmp_path / "data", 4)
    pool = write_photos(tmp_path / "pool", 3, seed=3, colours=COLOURS | {"purple": (130, 50, 130)})
    shutil.copy(data / "red/0.jpg", pool / "labelled-already.jpg")
    result = edgekit.label(data, pool, out=tmp_path / "table.csv", overrides=TINY_TEACHER)
    rows = list(csv.DictReader(result.table.read_text("utf-8-sig").splitlines()))
    assert [row["path"].split("/")[1] for row in rows[:3]] == ["purple"] * 3
    assert all(row["path"].split("/")[1] == row["label"] for row in rows[3:])
    assert sum(sum(own.values()) for own in edgekit.check(result.table).counts.values()) == len(rows) == 24
    with pytest.raises(edgekit.EdgekitError, match="may hold corrected labels"):
        edgekit.label(data, pool, out=result.table, overrides=TINY_TEACHER)


def test_teach_writes_a_run_that_predicts(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = {"student.weights": "random", "report": False}
    result = edgekit.teach(photos, teacher="test_resnet", size=32, epochs=2, overrides=overrides)
    assert result.run.name == f"{photos.name}-teacher" and result.teacher is None
    assert edgekit.predict(result.run, photos / "test/red/0.jpg")[0].label in COLOURS
