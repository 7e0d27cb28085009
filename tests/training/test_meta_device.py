"""Each method's training step on torch's meta device. As on a GPU, a stray CPU tensor or reading a value fails."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from samples import QUICK, TINY_EPISODES, TINY_TEACHER
from torch.utils._python_dispatch import TorchDispatchMode

import edgekit
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier
from edgekit.models.vit import VitTail
from edgekit.training import episodic, student
from edgekit.training.prefetching import PrefetchedImages
from edgekit.workflows import trainers

META = torch.device("meta")
EVERY_LOSS = {f"losses.{name}": 1 for name in ("dkd", "dist", "sad", "soft_ce")}
AUGMENTED = {"augment.cutmix": 1, "augment.rotation": 10, "augment.contrast": 0.1, "adapt": False}


class Stepped(Exception):
    pass


class NoBlockingCopies(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if operator is torch.ops.aten._to_copy.default and arguments[0].is_cpu and options.get("device") == META:
            assert options.get("non_blocking"), "a step waits for a copy to the device"
        return operator(*arguments, **options)


def one_step(losses, rows):
    with NoBlockingCopies():
        total = sum(losses(rows, 0.1).values())
        total.backward()
    assert total.is_meta
    raise Stepped


@pytest.fixture(autouse=True)
def _training_on_meta(monkeypatch):
    def on_meta(training_type):
        return lambda *arguments, **options: (
            training_type(*arguments, **options | {"device": META}) if options else training_type(*arguments[:-1], META)
        )

    def step_of_student(self, *_):
        one_step(self._losses, self._batches(np.random.default_rng(0))[0])

    def step_of_episodes(self, *_):
        for phase in self._phases():
            with pytest.raises(Stepped):
                one_step(phase.losses, phase.batches(np.random.default_rng(0))[0])
        raise Stepped

    autocast = torch.autocast
    monkeypatch.setattr(
        torch, "autocast", lambda kind, *a, **k: nullcontext() if kind == "meta" else autocast(kind, *a, **k)
    )
    monkeypatch.setattr(student.StudentTraining, "run", step_of_student)
    monkeypatch.setattr(episodic.EpisodicTraining, "run", step_of_episodes)
    monkeypatch.setattr(trainers, "StudentTraining", on_meta(trainers.StudentTraining))
    monkeypatch.setattr(trainers, "EpisodicTraining", on_meta(trainers.EpisodicTraining))


@pytest.mark.parametrize(
    ("data", "recipe", "overrides"),
    [
        ("photos", "default", QUICK | EVERY_LOSS | AUGMENTED | {"teacher.live": True}),
        ("photos", "default", QUICK | AUGMENTED | {"teacher.live": False, "student.attention": "pam"}),
        ("mosaics", "default", QUICK | {"teacher.live": True}),
        ("class_splits", "fewshot", TINY_TEACHER | {"student.model": "test_resnet", "student.weights": "random"}),
        ("class_splits", "protonet", TINY_EPISODES),
        ("class_splits", "rsad-conv4", TINY_EPISODES | TINY_TEACHER),
        ("class_splits", "ffsnet", TINY_EPISODES),
    ],
)
def test_a_step_stays_on_the_device(data, recipe, overrides, request, tmp_path):
    with pytest.raises(Stepped):
        edgekit.distill(request.getfixturevalue(data), out=tmp_path, recipe=recipe, overrides=overrides)


def test_a_vits_last_blocks_stay_on_the_device():
    tail = VitTail(Classifier(Source("test_vit", "random"), 64, 3), 0.5).to(META)
    with pytest.raises(Stepped):
        one_step(lambda tokens, _: {"sum": tail.tuning_features(tokens).sum()}, torch.empty(2, 17, 64, device=META))


def test_the_next_batch_is_read_ahead_and_only_once():
    read = []
    images = PrefetchedImages(lambda rows: read.append(rows[0]) or np.zeros((1, 4, 4, 3), np.uint8), META)
    batches = np.arange(4)[:, None]
    for step, batch in enumerate(batches[:-1]):
        images.expect(batches[step + 1])
        assert images(batch).shape == (1, 3, 4, 4)
    images(batches[-1])
    assert sorted(read) == [0, 1, 2, 3]
