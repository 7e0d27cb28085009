import numpy as np
import pytest
from scipy.io import savemat

from edgekit import EdgekitError
from edgekit.data.class_splits import disjoint_splits, fixed_splits, training_splits
from edgekit.data.episodes import Episodes
from edgekit.data.readers.layouts import find_splits
from edgekit.settings.recipe import load_recipe


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def names(photos):
    return sorted({photo.label for photo in photos})


def sizes(splits):
    assert sum(len(names(photos)) for photos in splits.values()) == len(names(p for ps in splits.values() for p in ps))
    return [len(names(splits[name])) for name in ("base", "val", "novel")]


def test_cub(tmp_path):
    touch(tmp_path / "CUB_200_2011", "classes.txt", *(f"images/{index:03}.Bird/a.jpg" for index in range(1, 201)))
    splits = fixed_splits(tmp_path)
    assert sizes(splits) == [100, 50, 50]
    assert [names(splits[name])[0] for name in ("base", "val", "novel")] == ["001.Bird", "002.Bird", "004.Bird"]
    (tmp_path / "CUB_200_2011/images/001.Bird/a.jpg").unlink()
    with pytest.raises(EdgekitError, match="has 199"):
        fixed_splits(tmp_path)


def test_dogs_follow_the_protocol_and_keep_their_novel_classes(tmp_path):
    touch(tmp_path, *(f"Images/n02{index:06}-dog/a.jpg" for index in range(120)))
    rsad, ffsnet = (fixed_splits(tmp_path, protocol) for protocol in ("rsad", "ffsnet"))
    assert (sizes(rsad), sizes(ffsnet), rsad["novel"]) == ([70, 20, 30], [60, 30, 30], ffsnet["novel"])


@pytest.mark.parametrize("layout", ["merged", "devkit"])
def test_cars(tmp_path, layout):
    classes = {"class_names": np.array([f"Car {index:03}" for index in range(196)], object)}

    def rows(key, pattern):
        return {
            "annotations": np.array(
                [(pattern.format(i), i + 1) for i in range(196)], [(key, object), ("class", object)]
            )
        }

    if layout == "merged":
        savemat(tmp_path / "cars_annos.mat", classes | rows("relative_im_path", "car_ims/{}.jpg"))
    else:
        touch(tmp_path, "devkit/README", "cars_train/0.jpg", "cars_test/0.jpg")
        savemat(tmp_path / "devkit/cars_meta.mat", classes)
        for file in ("devkit/cars_train_annos.mat", "cars_test_annos_withlabels.mat"):
            savemat(tmp_path / file, rows("fname", "{}.jpg"))
    assert (sizes(fixed_splits(tmp_path)), sizes(fixed_splits(tmp_path, "ffsnet"))) == ([130, 17, 49], [98, 49, 49])
    first = fixed_splits(tmp_path)["novel"][0]
    assert (first.label, first.path) == (
        "Car 003",
        str(tmp_path / f"{'car_ims' if layout == 'merged' else 'cars_train'}/3.jpg"),
    )


def test_mini_imagenet_as_lists_and_as_folders(tmp_path):
    touch(tmp_path / "lists", "images/a.jpg")
    for split, labels in {"train": range(64), "val": range(64, 80), "test": range(80, 100)}.items():
        lines = "".join(f"{label}.jpg,n{label}\r\n" for label in labels)
        (tmp_path / f"lists/{split}.csv").write_text(f"Filename,Label\r\n{lines}\r\n", "utf-8-sig")
        touch(tmp_path / "folders", *(f"{split}/n{label}/a.jpg" for label in labels))
    assert all(sizes(disjoint_splits(find_splits(tmp_path / name))) == [64, 16, 20] for name in ("lists", "folders"))


def test_one_folder_is_split_by_seed(tmp_path):
    touch(tmp_path, *(f"{index}/a.jpg" for index in range(50)))
    first, again, other = (
        tuple(map(names, training_splits(tmp_path, load_recipe("protonet", {"data.protocol": "rsad"}).data, seed)[:2]))
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert (len(first[0]), len(first[1]), set(first[0]) & set(first[1])) == (35, 5, set())


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["base/a/1.jpg", "base/b/1.jpg", "Novel/A/1.jpg"], "'a' in both base and novel"),
        (["base/a/1.jpg", "base/b/1.jpg", "val/c/1.jpg"], "one validation class"),
        (["a/1.jpg", "b/1.jpg"], "needs 6 or more"),
    ],
)
def test_unusable_splits_are_named(tmp_path, paths, message):
    with pytest.raises(EdgekitError, match=message):
        training_splits(touch(tmp_path, *paths), load_recipe("protonet").data, 0)


def test_episodes_hold_distinct_photos_of_distinct_classes():
    labels = np.arange(8).repeat([20, 20, 20, 20, 20, 20, 20, 3])
    episodes = Episodes.at_most(labels, 15, 5, 15)
    assert (episodes.way, episodes.shot, episodes.queries) == (7, 5, 15)
    for rows in episodes.draw(20, np.random.default_rng(0)):
        assert len(set(rows.ravel())) == 140 and (labels[rows] == labels[rows[:, :1]]).all()
    with pytest.raises(EdgekitError, match="need 8 classes of 6 photos"):
        Episodes.exactly(labels, 8, 5, 15)


def test_chance_is_measured_with_its_interval():
    noise = np.random.default_rng(1).normal(size=(2000, 8))
    top1, ci95 = Episodes.exactly(np.arange(2000) % 20, 5, 1, 15).accuracy(noise, lambda a, b: a @ b.T, 600)
    assert abs(top1 - 20) < 2 * ci95
    assert ci95 == pytest.approx(1.96 * 100 * (0.2 * 0.8 / 75) ** 0.5 / 600**0.5, rel=0.15)


def test_base_and_novel_are_never_taken_for_two_classes(tmp_path):
    with pytest.raises(EdgekitError, match="--recipe fewshot"):
        find_splits(touch(tmp_path / "split", "base/a/1.jpg", "Novel/b/1.jpg"))
    assert find_splits(touch(tmp_path / "plain", "base/1.jpg", "novel/1.jpg")).keys() == {"all"}
