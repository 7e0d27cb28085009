import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import COLOURS, write_photos

from edgekit import EdgekitError
from edgekit.data import cache, pixels
from edgekit.data.dataset import load_training_data
from edgekit.data.splits import balanced_order, hold_out
from edgekit.runtime.photos import Preprocessing, prepare

LABELS = st.lists(st.integers(0, 5), min_size=1, max_size=80).map(np.array)


def load(root):
    return load_training_data(root, Preprocessing(32, margin=0.05), 40, 0.2, seed=0)


@given(LABELS, st.floats(0.01, 0.99), st.integers(0, 9))
def test_hold_out_is_a_seeded_stratified_partition(labels, fraction, seed):
    train, val = hold_out(labels, fraction, seed)
    assert sorted([*train, *val]) == list(range(len(labels)))
    assert set(labels[train]) == set(labels)
    assert np.all(np.abs(np.bincount(labels[val], minlength=6) - fraction * np.bincount(labels, minlength=6)) <= 1)
    assert np.array_equal(val, hold_out(labels, fraction, seed)[1])


@given(LABELS, st.integers(1, 80))
def test_every_prefix_of_the_balanced_order_is_balanced(labels, count):
    taken = np.bincount(labels[balanced_order(labels, 0)[:count]], minlength=6)
    assert np.all((taken >= taken.max() - 1) | (taken == np.bincount(labels, minlength=6)))


def test_classes_are_matched_by_name_across_splits(tmp_path):
    write_photos(tmp_path / "Train", 2, colours={"a": (0, 0, 0), "caf\u00e9": (0, 0, 0), "red": (0, 0, 0)})
    write_photos(tmp_path / "valid", 1, colours={"cafe\u0301": (0, 0, 0), "RED": (0, 0, 0)})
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
    assert np.array_equal(
        data.val_pixels[0], prepare(tmp_path / data.paths[data.val[0]], Preprocessing(32, margin=0.05))
    )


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


def test_the_cache_drops_old_entries_beyond_its_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 15)
    old, recent, _ = (cache.cached("x", key, lambda f: (f / "a").write_bytes(bytes(10))) for key in "abc")
    os.utime(old, (0, 0))
    cache.cached("x", "d", lambda folder: None)
    assert (old.exists(), recent.exists()) == (False, True)
