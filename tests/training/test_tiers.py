import numpy as np
import onnx
import pytest
import timm
import torch
from samples import HUES, QUICK, TINY, write_photos

import edgekit
from edgekit.cli import printing
from edgekit.evaluation.metrics import Validation
from edgekit.exporting.tracing import trace
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runs.reading import Run
from edgekit.runtime.bundle.reading import Bundle
from edgekit.settings.recipe import load_recipe
from edgekit.tasks.classification.task import Classification
from edgekit.training.student import StudentTraining, epoch_count
from edgekit.training.teacher.outputs import TeacherOutputs


@pytest.fixture
def vit(tmp_path):
    """Settings for a student with weights from a file, which count as pretrained."""
    torch.manual_seed(1)
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "test_vit.pth")
    return TINY | {"student.model": str(tmp_path / "test_vit.pth"), "train.lr": "auto", "train.epochs": 2}


def test_a_pretrained_vit_tunes_only_its_last_blocks_and_exports(photos, vit, tmp_path):
    run = edgekit.distill(photos, out=tmp_path / "run", overrides=vit).run
    before, after = torch.load(vit["student.model"]), Run(run).task().classifier.backbone.state_dict()
    changed = {name.split(".")[1] for name in after if "blocks" in name and not torch.equal(before[name], after[name])}
    assert changed == {"4", "5"}
    assert Run(run).document.metrics.epochs[0].losses.keys() == {"ce", "kd", "feature"}
    bundle = edgekit.export(run, target="onnx", precision="int8", out=tmp_path / "bundle").bundle
    assert edgekit.eval(bundle, photos).top1 == 100


def test_a_student_that_training_has_spoilt_falls_back_to_its_start(photos, vit, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(StudentTraining, "_refit_head", lambda self: self._student.head.weight.data.neg_())
    result = edgekit.distill(photos, out=tmp_path / "run", overrides=vit | {"student.freeze": False}, teacher="none")
    assert "the start is kept" in capsys.readouterr().err
    assert result.val_top1 == edgekit.eval(result.run, photos).top1 == 100


def test_the_teacher_learns_from_unlabelled_photos():
    random, labels = np.random.default_rng(0), np.arange(1000) % 10
    features = torch.from_numpy(3.5 * np.eye(10, 40)[labels] + random.normal(size=(1000, 40))).float()
    teacher = TeacherOutputs.__new__(TeacherOutputs)
    teacher.features, teacher._tuned = features.__getitem__, {"head.weight": torch.zeros(10, 40)}
    teacher.known_rows, teacher.known_labels, unseen = np.arange(30), labels[:30], np.arange(500, 1000)
    teacher._fit_head()
    errors = (teacher.answers(unseen) != labels[unseen]).sum()
    teacher._learn_from(np.arange(30, 500))
    assert (teacher.answers(unseen) != labels[unseen]).sum() < errors / 2


def test_parallel_branches_are_fused_at_export():
    model = trace(Deployed(Classifier(Source("mobileone_s0", "random"), 32, 2), 1), ["a", "b"], 17)
    onnx.checker.check_model(model)
    assert sum(node.op_type == "Conv" for node in model.graph.node) == 43


def test_a_recipe_can_extend_a_tier(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: Fast\nseed: 3\n")
    assert load_recipe(tmp_path / "mine.yaml") == load_recipe("fast", {"seed": 3})
    (tmp_path / "mine.yaml").write_text("extends: fats\n")
    with pytest.raises(edgekit.EdgekitError, match="Did you mean 'fast'"):
        load_recipe(tmp_path / "mine.yaml")


def test_few_photos_get_more_epochs():
    settings = load_recipe(overrides={"train.min_epochs": 14}).train
    assert [epoch_count(settings, photos) for photos in (50, 500, 1000, 100_000)] == [60, 28, 14, 14]


def test_distill_names_the_tier_that_closes_the_gap(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(Classification, "validate", lambda *_: Validation(90.0))
    printed = printing.distill(edgekit.distill(photos, out=tmp_path, overrides=QUICK))
    assert "10.0 points behind its teacher. --recipe accurate would close the gap" in printed


def test_scarce_validation_photos_reach_the_weights_but_no_figure(tmp_path):
    photos = write_photos(tmp_path / "photos", 10, colours=HUES)
    with_val, without = (
        Run(edgekit.distill(photos, out=tmp_path / str(used), overrides=QUICK | {"train.use_validation": used}).run)
        for used in (True, False)
    )
    assert with_val.document.metrics == without.document.metrics and with_val.unknown == without.unknown
    sample = without.sample()
    shipped, clean = (run.open_encoder().run_all(sample.val_pixels) for run in (with_val, without))
    own = range(len(sample.val_labels)), sample.val_labels
    assert shipped.probabilities[own].mean() > clean.probabilities[own].mean()
    np.testing.assert_allclose(with_val.head_update().undone(shipped).probabilities, clean.probabilities, atol=1e-4)
    ours, theirs = (
        Bundle(edgekit.export(run.path, target="onnx", precision="fp32", out=tmp_path / run.id).bundle).manifest
        for run in (with_val, without)
    )
    assert ours.accuracy.val_top1 == theirs.accuracy.val_top1
    assert ours.unknown.threshold == pytest.approx(theirs.unknown.threshold, abs=1e-4)


def test_a_start_that_only_the_validation_photos_favour_is_not_kept(photos, vit, tmp_path, monkeypatch, capsys):
    scores = iter([Validation.of(np.ones(40, bool)), *[Validation.of(np.arange(40) < 32)] * 3])
    monkeypatch.setattr(Classification, "validate", lambda *_: next(scores))
    monkeypatch.setattr("edgekit.training.student.left_out_answers", lambda _, labels: labels * 0)
    assert edgekit.distill(photos, out=tmp_path / "run", overrides=vit, teacher="none").val_top1 == 80
    assert "the start is kept" not in capsys.readouterr().err
