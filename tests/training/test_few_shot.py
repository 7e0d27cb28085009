import json
import shutil

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image
from samples import QUICK, TINY, TINY_EPISODES, TINY_TEACHER, command

import edgekit
from edgekit.data.loading import DataRequest, survey_class_splits
from edgekit.exporting.quantize import finetuning
from edgekit.runs.reading import Run
from edgekit.runtime.engines.base import ModelFile
from edgekit.runtime.engines.trt.building import build_engine
from edgekit.runtime.engines.trt.cache import CacheEntry
from edgekit.runtime.measure.verification import verify_bundle
from edgekit.settings.recipe import load_recipe
from edgekit.tasks.evidence import Comparison
from edgekit.training import episodic, saliency
from edgekit.training.checkpoints import Checkpoint
from edgekit.workflows.opening import open_model

CHANGES = {
    "fewshot": QUICK
    | {"student.size": 48, "train.epochs": 6, "train.lr": 2.5e-4, "episodes.shot": 2, "episodes.val_count": 5},
    "rsad": TINY_EPISODES | TINY_TEACHER,
    "rsad-conv4": TINY_EPISODES | TINY_TEACHER,
}


def distill(data, out, recipe, changes=None):
    return edgekit.distill(data, out=out, recipe=recipe, overrides=CHANGES.get(recipe, TINY_EPISODES) | (changes or {}))


@pytest.fixture(scope="module")
def runs(class_splits, tmp_path_factory):
    made = {}

    def run_of(recipe):
        if recipe not in made:
            made[recipe] = distill(class_splits, tmp_path_factory.mktemp(recipe), recipe).run
        return made[recipe]

    return run_of


@pytest.mark.parametrize(
    ("recipe", "target", "precision"),
    [
        ("protonet", "onnx", "int8"),
        ("fewshot", "openvino", "int8"),
        ("rsad-conv4", "onnx", "int8"),
        ("rsad-conv4", "openvino", "fp32"),
        ("rsad-conv4", "trt", "fp16"),
        ("ffsnet", "onnx", "fp32"),
        ("ffsnet", "openvino", "int8"),
        ("ffsnet", "trt", "fp16"),
    ],
)
def test_each_recipe_learns_exports_and_enrols(runs, class_splits, tmp_path, recipe, target, precision):
    run = Run(runs(recipe))
    assert not any(path.startswith("novel") for paths in run.split().values() for path in paths)
    bundle = open_model(
        edgekit.export(run.path, target=target, precision=precision, max_drop=5, out=tmp_path / "b").bundle
    )
    on_run, on_bundle = (edgekit.eval(m.path, class_splits, way=3, shot=2, episodes=10) for m in (run, bundle))
    assert on_run.held_out and on_run.top1 > 70 and on_bundle.top1 == pytest.approx(on_run.top1, abs=8)
    assert "InferenceSession" not in (bundle.path / "README.md").read_text("utf-8")

    scorer = run.open_scorer()
    for ways in (1, 2, 7):  # it trained with 3
        queries, prototypes = scorer.support.prototypes[4:], scorer.support.prototypes[:ways]
        assert np.allclose(
            bundle.open_scorer().metric(queries, prototypes), scorer.metric(queries, prototypes), atol=2e-3, rtol=1e-3
        )

    new = edgekit.enroll(bundle.path, class_splits / "novel", out=tmp_path / "new", replace=True).bundle
    assert edgekit.eval(new, class_splits / "novel").top1 > 70 and verify_bundle(open_model(new)).passed
    if target == "trt":
        trt, head = pytest.importorskip("tensorrt_rtx_bindings"), ModelFile("trt", bundle.file("head.onnx"))
        assert build_engine(trt, head, {"queries": 16, "prototypes": 16}, CacheEntry("timings"))


def test_a_student_that_is_its_own_teacher_is_only_whitened(class_splits, tmp_path):
    torch.manual_seed(0)
    weights = timm.create_model("test_vit", num_classes=0, img_size=64).state_dict()
    torch.save(weights, file := tmp_path / "vit.pth")
    model = {"model": "test_vit", "weights": str(file), "size": 64}
    options = {"recipe": "fewshot", "overrides": {"teacher": model, "student": model, "episodes.val_count": 5}}
    result = edgekit.distill(class_splits, out=tmp_path / "run", **options)
    assert (result.epochs, result.teacher) == (0, None) and result.report.exists()
    stored = Run(result.run).task().classifier.backbone.state_dict()
    assert all(torch.equal(stored[name], value) for name, value in weights.items())
    bundle = edgekit.export(result.run, target="onnx", precision="fp32", out=tmp_path / "bundle").bundle
    assert edgekit.eval(bundle, class_splits, way=3, shot=2, episodes=10).top1 > 70
    with pytest.raises(edgekit.EdgekitError, match="fewshot-fast"):
        edgekit.distill(class_splits, out=tmp_path / "other", unlabeled=class_splits / "novel", **options)


def test_ffsnet_takes_the_coarse_maps_of_a_pretrained_architecture(class_splits, tmp_path):
    student = {"student.model": "test_resnet", "student.weights": "random", "student.size": 128, "train.epochs": 1}
    run = distill(class_splits, tmp_path / "run", "ffsnet-small", student).run
    assert Run(run).task().classifier.map_shape[1:] == (4, 4)
    assert edgekit.export(run, target="onnx", precision="fp32", out=tmp_path / "bundle").verified_with


@pytest.mark.parametrize("recipe", ["protonet-small", "rsad-small"])
def test_episodes_leave_pretrained_batch_norms_as_they_are(class_splits, tmp_path, recipe):
    weights = timm.create_model("test_resnet", num_classes=0).state_dict()
    torch.save(weights, file := tmp_path / "resnet.pth")
    changes = {"student.model": "test_resnet", "student.weights": str(file), "train.epochs": 1}
    run = distill(class_splits, tmp_path / "run", recipe, changes | (TINY_TEACHER if "rsad" in recipe else {})).run
    stored = Run(run).task().classifier.backbone.state_dict()
    changed = [name for name, value in weights.items() if not torch.equal(stored[name], value)]
    assert changed and all(weights[name].ndim == 4 for name in changed)


def test_the_command_line(runs, class_splits):
    result = json.loads(command("eval", runs("protonet"), class_splits, "--way", 3, "--shot", 1, "--json").stdout)
    assert (result["count"], result["queries"]) == (600, 7) and result["ci95"] >= 0
    with pytest.raises(edgekit.EdgekitError, match="add --way"):
        edgekit.eval(runs("protonet"), class_splits)
    assert not edgekit.eval(runs("protonet"), class_splits / "base", way=2, episodes=1).held_out


@pytest.mark.parametrize(
    ("recipe", "changes", "phases", "losses"),
    [
        ("rsad", {"student.size": 32, "train.epochs": 1, "episodes.per_epoch": 1}, 2, {"ce", "peer_ce", "guidance"}),
        ("rsad-conv4", {"rsad.guidance": "none", "rsad.head": "cross-attention"}, 2, {"ce"}),
        ("rsad-conv4", {"rsad.guidance": "frozen", "rsad.head": "none"}, 3, {"ce", "peer_ce", "guidance"}),
        ("rsad-conv4", {"rsad.guidance": "one-way", "rsad.peer": "test_resnet"}, 2, {"ce", "peer_ce", "guidance"}),
        ("ffsnet", {"ffsnet.local": False}, 1, {"global"}),
        ("ffsnet", {"ffsnet.attention": False}, 1, {"global", "local"}),
    ],
)
def test_ablations(class_splits, tmp_path, recipe, changes, phases, losses):
    epochs = Run(distill(class_splits, tmp_path, recipe, changes).run).document.metrics.epochs
    assert (len({epoch.phase for epoch in epochs}), epochs[-1].losses.keys()) == (phases, losses)
    assert edgekit.predict(tmp_path, class_splits / "base/hue000/0.jpg")[0].label


@pytest.mark.parametrize("saves", [1, 2])
def test_an_interruption_in_either_phase_resumes_to_the_same_weights(runs, class_splits, tmp_path, monkeypatch, saves):
    expected, save = Run(runs("rsad-conv4")).id, Checkpoint.save

    def save_then_stop(self, model, optimizer, history):
        save(self, model, optimizer, history)
        if len(history.epochs) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        distill(class_splits, tmp_path, "rsad-conv4")
    assert Run(distill(class_splits, tmp_path, "rsad-conv4").run).id == expected


def test_both_branches_get_the_same_views(class_splits, tmp_path, monkeypatch):
    windows, random_views = [], episodic.random_views
    monkeypatch.setattr(episodic, "random_views", lambda *a: windows.append(views := random_views(*a)) or views)
    distill(class_splits, tmp_path, "rsad-conv4", {"pretrain.epochs_ratio": 0, "train.epochs": 1})
    peer_support, peer_queries, support, queries, following = windows[:5]
    assert torch.equal(peer_support.windows, support.windows) and torch.equal(peer_queries.windows, queries.windows)
    assert not torch.equal(support.windows, following.windows) and not torch.equal(peer_support.images, support.images)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("epanet-kd", {"student.model": "mit_b0", "teacher.tune_epochs": 2, "train.epochs": 2, "train.lr": 1e-4}),
        ("epanet-kd-small", {"teacher.model": "test_efficientnet", "teacher.attention": "pam"}),
    ],
)
def test_epanet_trains_and_exports(photos, tmp_path, recipe, changes):
    run = edgekit.distill(photos, out=tmp_path / "run", recipe=recipe, overrides=TINY | changes).run
    assert Run(run).document.metrics.epochs[0].losses.keys() == {"ce", "sad"}
    bundle = edgekit.export(run, target="trt", precision="int8", max_drop=100, out=tmp_path / "bundle").bundle
    assert edgekit.eval(bundle, photos).top1 > 85


def masks_of(root, **settings):
    recipe = load_recipe("rsad-conv4", {f"masks.{key}": value for key, value in settings.items()})
    data = survey_class_splits(DataRequest(root, recipe.preprocessing, recipe.data, 0, 40)).data
    return saliency.foreground_masks(data, recipe, None, torch.device("cpu"))[..., 0]


@pytest.mark.parametrize("mode", ["L", "ones", "RGBA"])
def test_masks_from_a_folder(class_splits, tmp_path, mode):
    left = np.arange(100) < np.full((80, 1), 50)
    pixels = {"L": left * 255, "ones": left, "RGBA": np.dstack([~left * 255] * 3 + [left * 255])}[mode]
    for photo in class_splits.glob("base/*/*.jpg"):
        (tmp_path / photo.parent.name).mkdir(exist_ok=True)
        empty = photo.stem == "1"
        Image.fromarray(pixels.astype(np.uint8) * (not empty)).save(tmp_path / photo.parent.name / f"{photo.stem}.png")
    masks = masks_of(class_splits, folder=str(tmp_path))
    assert masks[0, :, :19].all() and not masks[0, :, 21:].any() and masks[1].all()
    Image.fromarray(left.astype(np.uint8) + 1).save(tmp_path / "hue000/0.png")
    with pytest.raises(edgekit.EdgekitError, match="trimap"):
        masks_of(class_splits, folder=str(tmp_path))
    shutil.rmtree(tmp_path / "hue000")
    with pytest.raises(edgekit.EdgekitError, match=r"no mask for base/hue000/0\.jpg"):
        masks_of(class_splits, folder=str(tmp_path))


def test_masks_of_onnx_models_are_joined_by_or(class_splits, tmp_path):
    for name, scores in {"top": [[0.3, 0.3], [0.1, 0.1]], "left": [[9, 0], [9, 0]]}.items():
        values = ", ".join(str(float(value)) for value in np.kron(scores, np.ones((4, 4))).ravel())
        graph = f"""<ir_version: 8, opset_import: ["": 17]> g (float[1,3,8,8] x) => (float[1,1,8,8] y)
            {{ y = Constant<value = float[1,1,8,8] {{{values}}}>() }}"""
        onnx.save(onnx.parser.parse_model(graph), tmp_path / f"{name}.onnx")
    mask = masks_of(class_splits, models=f"{tmp_path}/top.onnx, {tmp_path}/left.onnx")[0]
    assert mask[::39, ::39].tolist() == [[1, 1], [1, 0]]
    with pytest.raises(edgekit.EdgekitError, match="no saliency model"):
        masks_of(class_splits, models=str(tmp_path / "absent.onnx"))


def test_salience_finds_the_patches_that_the_photo_is_about():
    subject = torch.zeros(8, 8, dtype=torch.bool)
    subject[3:, 2:5] = True  # it reaches the border
    maps = torch.stack([subject, ~subject, torch.ones(8, 8)]).float()[None]
    assert torch.equal(saliency.salience(torch.tensor([[1.0, 0.2, 0]]), maps)[0, 0] > 0, subject)


def test_the_whole_ladder_works_without_probabilities(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(finetuning, "_STEPS", 2)
    monkeypatch.setattr(Comparison, "within", lambda *_: False)
    with pytest.raises(edgekit.EdgekitError, match="--max-drop") as refusal:
        edgekit.export(runs("protonet"), target="onnx", precision="int8", out=tmp_path)
    last = refusal.value.candidates[-1]
    assert last.method.startswith("fine-tuned") and last.accuracy.agreement > 90
