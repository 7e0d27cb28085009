from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from samples import TINY

import edgekit
from edgekit.evaluation.probes import left_out_answers
from edgekit.runs.reading import Run
from edgekit.settings.recipe import load_recipe
from edgekit.training.screening import _probed_rows
from edgekit.training.teacher.fitting import TeacherFitting


def wedge(random, side):
    image = Image.fromarray(random.integers(90, 160, (64, 64, 3), np.uint8))
    x, y = random.integers(28, 37, 2)
    ImageDraw.Draw(image).polygon([(x - side * 20, y - 20), (x - side * 20, y + 20), (x + side * 20, y)], "white")
    return image


def shade(random, side):
    return Image.fromarray((random.normal(120 + 3 * side, 0.3) + random.normal(0, 4, (64, 64, 3))).astype(np.uint8))


def drawn(root, draw):
    random = np.random.default_rng(0)
    for folder, side in {"train/one": 1, "train/other": -1, "test/one": 1, "test/other": -1}.items():
        (root / folder).mkdir(parents=True)
        for number in range(50):
            draw(random, side).save(root / folder / f"{number}.png")
    return root


def test_a_probe_answers_as_if_the_photo_had_been_left_out():
    features, labels = torch.randn(60, 200, generator=torch.manual_seed(0)), np.arange(60) % 2
    assert (left_out_answers(features, labels) == labels).mean() < 0.7  # it could fit them all
    features[:, 0] += 12 * torch.from_numpy(labels)
    assert (left_out_answers(features, labels) == labels).all()
    assert (left_out_answers(features, labels, features.roll(1, 0)) != labels).all()


@pytest.mark.parametrize(("draw", "key", "message"), [(wedge, "flip", "Mirroring"), (shade, "colour", "exposure")])
def test_an_augmentation_that_erases_the_class_is_left_out(tmp_path, capsys, draw, key, message):
    data = drawn(tmp_path / "data", draw)
    run = edgekit.distill(data, out=tmp_path / "run", overrides=TINY, teacher="none").run
    assert message in capsys.readouterr().err
    assert not getattr(load_recipe(run / "recipe.yaml").augment, key)
    assert edgekit.eval(run, data).top1 >= 95


def test_harmless_augmentations_stay(run):
    assert load_recipe(run / "recipe.yaml").augment.flip and Run(run).document.flip


def test_a_teacher_that_knows_nothing_is_left_out(tmp_path, monkeypatch, capsys):
    blind = timm.create_model("test_resnet")
    for block in (blind.layer4[0].bn2, blind.layer4[0].downsample[-1]):  # its last features are all zero
        torch.nn.init.zeros_(block.weight)
    torch.save(blind.state_dict(), tmp_path / "test_resnet.pth")
    monkeypatch.setattr(TeacherFitting, "untuned_features", lambda self, plan, rows: torch.randn(len(rows), 8))
    settings = TINY | {"student.weights": str(tmp_path / "test_resnet.pth"), "train.epochs": 1}
    result = edgekit.distill(drawn(tmp_path / "data", wedge), out=tmp_path / "run", overrides=settings)
    assert result.teacher is None and "The teacher does not tell these classes apart" in capsys.readouterr().err
    assert load_recipe(result.run / "recipe.yaml").student.freeze is False


def test_with_many_classes_each_probed_class_still_has_several_photos():
    labels = np.arange(10_000) % 1000
    rows = _probed_rows(SimpleNamespace(labels=labels, train=np.arange(10_000)), 1)
    assert set(np.bincount(labels[rows])) == {0, 8}
