import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance
from samples import command, load
from sklearn.datasets import load_digits

import edgekit
from edgekit.data.bursts import burst_groups


def scene(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(5, 6, 3), dtype=np.uint8)).resize((300, 250))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.fixture
def root(tmp_path):
    for seed in range(12):
        save(scene(seed), tmp_path / f"train/{'ab'[seed % 2]}/{seed}.png")
    return tmp_path


def test_copies_and_bursts_stay_on_one_side(root):
    for seed in range(12):
        folder, shot = root / f"train/{'ab'[seed % 2]}", scene(seed)
        save(shot.resize((150, 125)), folder / f"{seed}-small.jpg", quality=60)
        save(ImageEnhance.Brightness(shot.crop((9, 6, 300, 250))).enhance(0.9), folder / f"{seed}-next.jpg")
    data = load(root)
    train, val = ({path.split(".")[0].split("-")[0] for path in data.paths(rows)} for rows in (data.train, data.val))
    assert len(val) == 2 and not train & val


def test_a_copy_of_a_validation_or_test_photo_does_not_train(root):
    save(scene(0).resize((200, 167)), root / "val/a/0.jpg")
    save(scene(1), root / "test/b/1.webp")
    save(scene(1), root / "more/1.jpg")
    save(scene(99), root / "more/99.jpg")
    data = load(root, unlabeled=str(root / "more"))
    assert (data.paths(data.copies), len(data.train)) == (["train/a/0.png", "train/b/1.png"], 10)
    assert data.paths(data.unlabelled) == ["more/99.jpg"]
    assert len(load(root, find_copies=False).train) == 12
    shutil.copytree(root / "train/a", root / "test/a")
    with pytest.raises(edgekit.EdgekitError, match="Every training photo of 'a' is a copy"):
        load(root)


def test_parts_on_one_rig_are_no_copies_and_can_still_be_split(tmp_path):
    for index in range(20):
        part = scene(0)
        part.paste("black" if index % 2 else "white", (40 + 10 * index, 100, 50 + 10 * index, 110))
        save(part, tmp_path / f"{'ab'[index % 2]}/{index}.png")
    assert edgekit.check(tmp_path).duplicates == []
    assert len(load(tmp_path).val) == 4


def test_a_long_burst_stays_whole_and_aligned_photos_validate_fairly():
    shots = [scene(0).crop((shift, 0, 290 + shift, 250)) for shift in range(10)] * 2 + [*map(scene, range(1, 11))]
    digits = load_digits()
    zeros = [Image.fromarray((15 * image).astype(np.uint8)) for image in digits.images[digits.target == 0]]
    thumbnails = np.stack([image.convert("RGB").resize((32, 32)) for image in shots + zeros])
    groups = burst_groups(thumbnails, np.repeat([0, 1], [30, len(zeros)]))
    assert len(set(groups[:20])) == 1 and len(set(groups[:30])) == 11
    assert np.bincount(groups[30:]).max() < 0.2 * len(zeros)


def test_faint_textures_are_no_copies(tmp_path):
    for index, noise in enumerate(np.random.default_rng(0).integers(110, 140, (8, 128, 128), np.uint8)):
        save(Image.fromarray(noise), tmp_path / f"{'ab'[index % 2]}/{index}.png")
    assert edgekit.check(tmp_path).duplicates == []


def test_check_lists_what_is_wrong(root):
    save(scene(0), root / "train/b/wrong.jpg")
    save(scene(3), root / "test/b/leak.jpg")
    save(scene(50), root / "test/c/new.jpg")
    (root / "train/a/empty.jpg").touch()
    result = json.loads(command("check", ".", "--json", cwd=root).stdout)
    assert result["counts"] == {"train": {"a": 6, "b": 7}, "test": {"b": 1, "c": 1}}
    assert list(result["unreadable"]) == ["train/a/empty.jpg"]
    assert result["conflicts"] == [["train/a/0.png", "train/b/wrong.jpg"]]
    assert result["across_splits"] == [["test/b/leak.jpg", "train/b/3.png"]]
    assert "In test and not in train, so rename or remove: 'c'." in command("check", root).stdout


@pytest.mark.parametrize("left", [20, 450])  # outside and inside the centre square
def test_a_scratched_photo_is_no_copy_of_the_clean_one(root, left):
    clean = scene(40).resize((960, 320))
    save(clean, root / "train/a/clean.jpg")
    ImageDraw.Draw(clean).line((left, 100, left + 30, 110), "black", 2)
    save(clean, root / "test/b/scratched.jpg")
    save(clean.resize((480, 160)), root / "test/b/smaller.jpg")
    assert edgekit.check(root).duplicates == [[str(root / f"test/b/{name}.jpg") for name in ("scratched", "smaller")]]


def test_a_copy_with_another_label_is_reported_and_still_trains(root):
    save(scene(0), root / "test/b/0.jpg")
    assert len(edgekit.check(root).conflicts) == 1 and not len(load(root).copies)


def test_frames_from_a_fixed_camera_all_count_and_validate(tmp_path):
    random, view = np.random.default_rng(0), np.asarray(scene(0))
    for folder, count in {"train/ok": 60, "train/bad": 20, "test/ok": 10, "test/bad": 10}.items():
        for number in range(count):
            frame = (view + random.normal(0, 2, view.shape)).clip(0, 255).astype(np.uint8)
            save(Image.fromarray(frame), tmp_path / folder / f"{number}.jpg")
    result = edgekit.check(tmp_path)
    assert (result.duplicates, result.train_count, result.val_count) == ([], 72, 8)
