import pytest
import torch

from edgekit.methods.distillation import Distillation
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Scores
from edgekit.settings.recipe import load_recipe


def test_every_loss_follows_the_strip_to_the_photo_that_it_came_from():
    torch.manual_seed(0)
    weights = load_recipe(overrides={f"losses.{name}": 1 for name in ("dkd", "dist", "sad", "soft_ce")}).losses
    teacher = Scores(torch.randn(4, 4), torch.randn(4, 6), torch.randn(4, 5, 3, 3))
    method = Distillation(Classifier(Source("test_resnet", "random"), 64, 4), weights, teacher).eval()
    images, labels, windows = 255 * torch.rand(4, 3, 64, 64), torch.arange(4), torch.eye(2, 3).expand(4, 2, 3)
    own = method(method.student(images), labels, teacher, windows)
    other = method(method.student(images), labels.roll(1), Scores(*(part.roll(1, 0) for part in teacher)), windows)
    left, right = (
        method(method.student(images), labels, teacher, windows, strip.expand(1, 1, 64, 64))
        for strip in (torch.arange(64) < 32, torch.arange(64) >= 32)
    )
    whole = method(method.student(images), labels, teacher, windows, torch.ones(1, 1, 64, 64, dtype=torch.bool))
    assert len(own) == 9
    for name in own:
        assert whole[name].item() == pytest.approx(other[name].item(), rel=1e-5)
        assert (left[name] + right[name]).item() == pytest.approx((own[name] + other[name]).item(), rel=1e-5)
