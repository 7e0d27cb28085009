import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import COLOURS, load, write_photos

from edgekit import EdgekitError
from edgekit.data import pixels
from edgekit.data.splits import balanced_order, hold_out, with_rare_repeated
from edgekit.runtime.inputs.photos import Preprocessing, prepare

LABELS = st.lists(st.integers(0, 5), min_size=1, max_size=80).map(np.array)


@given(LABELS, st.floats(0.01, 0.99), st.integers(0, 9))
def test_hold_out_is_a_seeded_stratified_partition(labels, fraction, seed):
    train, val = hold_out(labels, fraction, seed)
    assert sorted([*train, *val]) == list(range(len(labels)))
    assert set(labels[train]) == set(labels)
    assert np.all(np.abs(np.bincount(labels[val], minlength=6) - fraction * np.bincount(labels, minlength=6)) <= 1)
    assert np.array_equal(val, hold_out(labels, fraction, seed)[1])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1, max_size=60), st.integers(0, 9))
def test_no_group_straddles_the_split_and_every_class_trains(photos, seed):
    labels, groups = np.array(photos).T
    train, val = hold_out(labels, 0.2, seed, groups)
    assert sorted([*train, *val]) == list(range(len(labels)))
    assert not set(groups[train]) & set(groups[val])
    assert set(labels[train]) == set(labels)


@given(LABELS, st.integers(1, 80))
def test_every_prefix_of_the_balanced_order_is_balanced(labels, count):
    taken = np.bincount(labels[balanced_order(labels, 0)[:count]], minlength=6)
    assert np.all((taken >= taken.max() - 1) | (taken == np.bincount(labels, minlength=6)))


def test_classes_are_matched_by_name_across_splits(tmp_path):
    write_photos(tmp_path / "Train", 2, colours={"a": (0, 0, 0), "caf\u00e9": (0, 0, 0), "red": (0, 0, 0)})
    write_photos(tmp_path / "valid", 1, seed=1, colours={"cafe\u0301": (0, 0, 0), "RED": (0, 0, 0)})
    data = load(tmp_path)
    assert data.classes == ["a", "caf\u00e9", "red"]
    assert sorted(data.labels[data.val]) == [1, 2]
    assert len(data.train) == 6


def test_a_class_may_be_called_train(tmp_path):
    write_photos(tmp_path, 2, colours={"bus": (0, 0, 0), "train": (0, 0, 0)})
    assert load(tmp_path).classes == ["bus", "train"]


def test_validation_pixels_are_those_of_prediction_and_bad_files_are_skipped(tmp_path):
    write_photos(tmp_path, 5)
    (tmp_path / "red/broken.jpg").write_text("no photo")
    data = load(tmp_path)
    assert list(data.unreadable) == [str(tmp_path / "red/broken.jpg")]
    assert (len(data.train), len(data.val)) == (12, 3)
    assert np.array_equal(data.val_pixels[0], prepare(data.files[data.val[0]], Preprocessing(32, margin=0.05)))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({"train": COLOURS, "val": {"gren": (0, 0, 0)}}, "Did you mean 'green'"),
        ({"train": {"only": (0, 0, 0)}}, "one class"),
        ({"test": COLOURS}, "no train/"),
        ({"train": COLOURS, "val": COLOURS, "valid": COLOURS}, "both hold"),
        ({"test": COLOURS, ".": COLOURS}, "mixes a split"),
        ({"train": {"a\nb": (0, 0, 0), "c": (0, 0, 0)}}, "line break"),
    ],
)
def test_unusable_folders_name_the_cause(tmp_path, folders, message):
    for name, colours in folders.items():
        write_photos(tmp_path / name, 2, colours=colours)
    with pytest.raises(EdgekitError, match=message):
        load(tmp_path)


def test_photos_are_decoded_once_until_they_change(tmp_path, monkeypatch):
    write_photos(tmp_path, 3)
    first = load(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(pixels, "prepare_many", None)
        assert load(tmp_path).key == first.key
    Image.new("RGB", (50, 50), "white").save(tmp_path / "blue/0.jpg")
    assert load(tmp_path).pixels[0].min() == 255


def test_rare_classes_are_repeated_only_where_they_are_far_rarer():
    labels = np.repeat([0, 1, 2], [1000, 200, 10])
    assert np.bincount(labels[with_rare_repeated(np.arange(len(labels)), labels)]).tolist() == [1000, 200, 70]


def test_litter_nesting_links_and_a_class_of_one_photo(tmp_path):
    root = write_photos(tmp_path / "data", 5, colours={"a b": (0, 0, 0), "麻雀": (200, 0, 0)})
    write_photos(root, 1, seed=1, colours={"one": (0, 90, 0), "a b/nested": (0, 0, 90)})
    for litter in (".ipynb_checkpoints", "__MACOSX", "one/.ipynb_checkpoints"):
        write_photos(root, 1, colours={litter: (0, 0, 0)})
    (root / ".DS_Store").touch()
    (root / "linked").symlink_to(write_photos(tmp_path / "elsewhere", 3, seed=2) / "red")
    before = sorted(root.rglob("*"))
    data = load(root)
    assert dict(zip(data.classes, np.bincount(data.labels), strict=True)) == {
        "a b": 6,
        "linked": 3,
        "one": 1,
        "麻雀": 5,
    }
    assert data.classes.index("one") in data.labels[data.train]
    assert sorted(root.rglob("*")) == before  # so the folder may be read-only


def test_too_many_classes_are_refused_before_any_photo_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.runtime.inputs.labels.MAX_CLASSES", 2)
    monkeypatch.setattr(pixels, "prepare_many", None)
    with pytest.raises(EdgekitError, match="3 classes, and the limit is 2"):
        load(write_photos(tmp_path, 1))
