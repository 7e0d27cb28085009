import shutil
from dataclasses import replace
from functools import partial
from time import monotonic
from types import SimpleNamespace

import pytest
import timm
import torch
from samples import COLOURS, TINY, write_photos

import edgekit
from edgekit.data.augment import to_device
from edgekit.evaluation.calibration import fit_temperature
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, placed
from edgekit.models.norms import recentre
from edgekit.runs.reading import Run
from edgekit.training.checkpoints import Checkpoint
from edgekit.training.student import view_size
from edgekit.training.teacher import fitting


def distill(photos, out, changes=None, **options):
    return edgekit.distill(photos, out=out, overrides=TINY | (changes or {}), **options)


def interrupt_after_second_epoch(monkeypatch):
    save = Checkpoint.save

    def save_then_stop(self, model, optimizer, history):
        save(self, model, optimizer, history)
        if self.job and len(history.epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_stop)


def test_a_run_learns_and_works_when_moved(run, photos, tmp_path):
    result = edgekit.eval(shutil.copytree(run, tmp_path / "moved"), photos)
    assert (result.top1, result.count, result.held_out) == (100, 21, True)
    assert Run(run).document.metrics.epochs[0].losses.keys() == {"ce", "local", "kd", "feature", "patch"}


@pytest.mark.parametrize(
    ("changes", "losses"),
    [
        ({"teacher.model": "none"}, {"ce", "local"}),
        (
            {"losses.kd": 0, "losses.patch": 0, "losses.dkd": 1, "losses.dist": 1},
            {"ce", "local", "dkd", "dist", "feature"},
        ),
        ({"teacher.live": True}, {"ce", "local", "kd", "feature", "patch"}),
        (
            {"teacher.model": "test_efficientnet", "student.model": "test_vit", "student.freeze": True},
            {"ce", "local", "kd", "feature", "patch"},
        ),
        ({"train.precision": "bf16", "augment.cutmix": 0.3}, {"ce", "local", "kd", "feature", "patch"}),
    ],
)
def test_other_settings_train(photos, tmp_path, changes, losses):
    result = distill(photos, tmp_path, changes)
    assert result.val_top1 > 85
    assert Run(tmp_path).document.metrics.epochs[0].losses.keys() == losses


def test_an_earlier_run_teaches_with_its_classes_matched_by_name(run, tmp_path):
    two = write_photos(tmp_path / "two", 20, colours={name: COLOURS[name] for name in ("green", "red")})
    assert distill(two, tmp_path / "same", teacher=run, epochs=1).teacher_val_top1 == 100
    other = write_photos(tmp_path / "other", 20, colours={"a": COLOURS["red"], "b": COLOURS["blue"]})
    assert distill(other, tmp_path / "new", teacher=run, epochs=1).teacher_val_top1 == 100


def test_a_weak_teacher_is_dismissed(photos, tmp_path):
    mislabelled = dict(zip(COLOURS, [COLOURS["red"], COLOURS["blue"], COLOURS["green"]], strict=True))
    liar = distill(write_photos(tmp_path / "wrong", 20, colours=mislabelled), tmp_path / "liar", teacher="none").run
    result = distill(photos, tmp_path / "run", teacher=liar)
    assert result.teacher_val_top1 < 34
    assert (result.teacher_dismissed_after, result.val_top1) == (0, 100)


def test_teacher_outputs_are_reused_by_another_student(run, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting.TeacherFitting, "_output_jobs", None)
    result = distill(photos, tmp_path, student="test_efficientnet", epochs=1)
    assert result.teacher_val_top1 == Run(run).document.metrics.teacher.val_top1


def test_only_a_pretrained_student_is_recentred(photos, tmp_path, monkeypatch):
    weights, moved = tmp_path / "test_resnet.pth", []
    torch.save(timm.create_model("test_resnet").state_dict(), weights)

    def noting(model, run_batches):
        before = model.backbone.layer4[0].bn1.running_mean.clone()
        recentre(model, run_batches)
        moved.append(not torch.equal(before, model.backbone.layer4[0].bn1.running_mean))

    monkeypatch.setattr("edgekit.training.student.recentre", noting)
    for name, origin in (("random", "random"), ("file", str(weights))):
        distill(photos, tmp_path / name, {"student.weights": origin}, teacher="none", epochs=1)
    assert moved == [True]


def test_an_interrupted_run_resumes_to_the_same_weights(run, photos, tmp_path, monkeypatch):
    interrupt_after_second_epoch(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        distill(photos, tmp_path)
    with pytest.raises(edgekit.EdgekitError, match=r"unfinished run that differs in train.epochs"):
        distill(photos, tmp_path, epochs=3)
    distill(photos, tmp_path)  # would be interrupted again, had it started anew
    assert Run(tmp_path).id == Run(run).id


def test_an_unfinished_run_with_other_settings_is_left_for_later(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    interrupt_after_second_epoch(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        distill(photos, None, epochs=3)
    assert distill(photos, None, epochs=1).run.name == f"{photos.name}-2"
    assert distill(photos, None, epochs=3).run.name == photos.name


def test_a_finished_run_is_replaced_only_with_force_and_only_by_a_finished_one(run, photos, tmp_path, monkeypatch):
    copy = shutil.copytree(run, tmp_path / "copy")
    with pytest.raises(edgekit.EdgekitError, match="--force"):
        distill(photos, copy)
    interrupt_after_second_epoch(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        distill(photos, copy, seed=1, force=True)
    assert Run(copy).task().classifier and Run(copy).id == Run(run).id
    distill(photos, copy, seed=1, force=True)
    assert Run(copy).id != Run(run).id


def test_a_time_budget_replaces_the_epoch_count(photos, tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    start = monotonic()
    for module in (
        "workflows.distill",
        "workflows.trainers",
        "training.loop",
        "training.student",
        "training.inference",
    ):
        monkeypatch.setattr(f"edgekit.{module}.monotonic", lambda: start + next(ticks))
    result = distill(photos, tmp_path, {"train.epochs": 1}, minutes=5)
    assert result.epochs > 4
    assert 275 <= result.seconds <= 300  # this clock stands still during the closing work that time is left for


def test_views_grow_to_the_final_size():
    assert [view_size(160, 0.6, done) for done in (0, 0.4, 0.7, 1)] == [96, 128, 160, 160]
    assert view_size(64, 0.6, 0) == 64


def test_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.1)


def test_the_teacher_labels_unlabelled_photos(photos, tmp_path):
    few = write_photos(tmp_path / "few", 3, seed=5)
    result = distill(few, tmp_path / "run", {"teacher.dismiss": False}, unlabeled=photos / "train")
    assert result.train_count < 9 and result.unlabeled_count > 45
    assert edgekit.eval(result.run, photos).top1 == 100
    with pytest.raises(edgekit.EdgekitError, match="needs a teacher"):
        distill(few, tmp_path / "alone", teacher="none", unlabeled=photos)


def test_a_class_a_hundred_times_rarer_is_learnt(photos, tmp_path):
    write_photos(tmp_path / "data", 200, seed=3, colours={"blue": COLOURS["blue"]})
    write_photos(tmp_path / "data", 2, seed=4, colours={name: COLOURS[name] for name in ("green", "red")})
    run = distill(tmp_path / "data", tmp_path / "run", teacher="none", epochs=4).run
    assert min(edgekit.eval(run, photos).per_class.values()) > 80


@pytest.mark.parametrize("loss", ["kd", "soft_ce"])
def test_what_only_the_teacher_knows_reaches_the_student(tmp_path, loss):
    """Two more colours have no labelled photo, and their classes are the opposite of what a student alone guesses."""
    known, hidden = {"a": (220, 40, 40), "b": (40, 60, 220)}, {"a": (40, 200, 60), "b": (240, 230, 30)}
    labelled = write_photos(tmp_path / "labelled", 30, 2, known)
    alone = distill(labelled, tmp_path / "alone", teacher="none").run
    if edgekit.eval(alone, write_photos(tmp_path / "guessed", 10, 3, hidden)).top1 > 50:
        hidden = dict(zip("ba", hidden.values(), strict=True))
    for seed, colours in enumerate((known, hidden)):
        write_photos(tmp_path / "all", 30, seed, {f"{name}/{name}{seed}": colour for name, colour in colours.items()})
    teacher = distill(tmp_path / "all", tmp_path / "teacher", teacher="none").run
    settings = {f"losses.{name}": 0 for name in ("ce", "local", "kd", "feature", "patch")} | {f"losses.{loss}": 1}
    more = write_photos(tmp_path / "more", 30, 4, hidden)
    taught = distill(
        labelled, tmp_path / "taught", settings | {"data.find_copies": False}, teacher=teacher, unlabeled=more
    )
    assert edgekit.eval(taught.run, write_photos(tmp_path / "new", 10, 3, hidden)).top1 == 100


def test_a_run_resumes_on_a_copy_of_its_photos_and_force_keeps_its_checkpoint(run, photos, tmp_path, monkeypatch):
    interrupt_after_second_epoch(monkeypatch)
    for options in ({}, {"seed": 1, "force": True}):
        with pytest.raises(KeyboardInterrupt):
            distill(photos, tmp_path / "run", **options)
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "another cache"))
    copy = shutil.copytree(photos, tmp_path / "copy", copy_function=shutil.copyfile)
    assert Run(distill(copy, tmp_path / "run").run).id == Run(run).id  # would be interrupted, had it started anew


def test_a_resumed_time_budget_keeps_its_teacher(photos, tmp_path, monkeypatch):
    interrupt_after_second_epoch(monkeypatch)
    monkeypatch.setattr(fitting.TeacherFitting, "affordable", lambda _, plan, __: replace(plan, tune_epochs=0))
    with pytest.raises(KeyboardInterrupt):
        distill(photos, tmp_path, minutes=0.15)
    monkeypatch.setattr(fitting.TeacherFitting, "affordable", None)
    assert Run(distill(photos, tmp_path, minutes=0.15).run).document.metrics.teacher.tune_epochs == 0


def test_nothing_that_apples_gpus_get_wrong_is_used(photos, tmp_path, monkeypatch):
    model, copies = Classifier(Source("test_resnet", "random"), 32, 2), []
    monkeypatch.setattr(
        torch.nn.functional, "adaptive_avg_pool2d", partial(pooled_to_one, torch.nn.functional.adaptive_avg_pool2d)
    )
    distill(photos, tmp_path, {"augment.cutmix": 1}, size=144, epochs=1)
    to_device(SimpleNamespace(to=lambda device, non_blocking: copies.append(non_blocking)), "mps")
    real = model.to
    monkeypatch.setattr(model, "to", lambda *device, **layout: real(**layout))
    assert copies == [False] and all(
        weight.is_contiguous() for weight in placed(model, torch.device("mps")).parameters()
    )


def pooled_to_one(pool, maps, size):
    assert size == 1, "Apple's GPUs pool only by whole factors"
    return pool(maps, size)
