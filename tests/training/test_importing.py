import json
import warnings
from copy import deepcopy

import onnx
import pytest
import timm
import torch
from samples import COLOURS, QUICK, write_photos
from torch import nn
from torchvision.datasets import ImageFolder

import edgekit
from edgekit.runs.reading import Run

ONE_EPOCH = QUICK | {"train.epochs": 1, "adapt": False}


def save_checkpoint(run, path, rows):
    """The run's student as timm would have saved it, with its outputs in the order of `rows`."""
    student = Run(run).task().classifier
    head = {f"fc.{name}": value[rows] for name, value in student.head.state_dict().items()}
    model = timm.create_model("test_resnet", num_classes=3)
    model.load_state_dict(student.backbone.state_dict() | head)
    torch.save({"state_dict": model.state_dict()}, path)
    return path


def export(checkpoint, data, **options):
    options = {"architecture": "test_resnet", "size": 32, "precision": "int8"} | options
    return edgekit.export(checkpoint, target="onnx", data=data, out=checkpoint.parent / "out", **options)


def test_timms_natural_class_order_is_recognised(run, tmp_path):
    data = write_photos(tmp_path / "data", 10, colours=dict(zip(["1", "2", "10"], COLOURS.values(), strict=True)))
    result = export(save_checkpoint(run, tmp_path / "best.pth", [0, 1, 2]), data)
    assert edgekit.eval(result.bundle, data).top1 == 100
    assert "may have trained on" in (result.bundle / "README.md").read_text("utf-8")


def test_the_photos_find_another_order_and_contradict_a_wrong_one(run, photos, tmp_path):
    checkpoint = save_checkpoint(run, tmp_path / "best.pth", [2, 0, 1])
    with pytest.raises(edgekit.EdgekitError, match="do not confirm"):
        export(checkpoint, photos, classes="blue,green,red")
    assert edgekit.eval(export(checkpoint, photos, precision="fp32").bundle, photos).top1 == 100


def test_a_config_beside_the_weights_describes_them(run, photos, tmp_path):
    checkpoint = save_checkpoint(run, tmp_path / "best.pth", [2, 1, 0])
    config = {
        "architecture": "test_resnet",
        "label_names": ["red", "green", "blue"],
        "pretrained_cfg": {"input_size": [3, 32, 32]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert edgekit.eval(export(checkpoint, photos, architecture=None, size=None).bundle, photos).top1 == 100


def test_a_named_architecture_must_be_right(run, photos, tmp_path):
    with pytest.raises(edgekit.EdgekitError, match="is not a test_vit"):
        export(save_checkpoint(run, tmp_path / "best.pth", [0, 1, 2]), photos, architecture="test_vit")


def test_lagging_averaged_weights_and_another_normalisation_are_found_and_stated(run, photos, tmp_path, capsys):
    checkpoint = save_checkpoint(run, tmp_path / "last.pth", [0, 1, 2])
    weights, normalise = torch.load(checkpoint)["state_dict"], Run(run).task().classifier.normalise
    weights["conv1.0.weight"] *= normalise.scale  # as if it had trained on values from 0 to 255
    weights["conv1.1.running_mean"] += (weights["conv1.0.weight"] * normalise.mean).sum((1, 2, 3))
    lagging = timm.create_model("test_resnet", num_classes=3).state_dict()
    torch.save({"state_dict": weights, "state_dict_ema": lagging}, checkpoint)
    assert edgekit.eval(export(checkpoint, photos, precision="fp32").bundle, photos).top1 == 100
    printed = capsys.readouterr().err
    assert "Weights: state_dict\n" in printed and "Normalisation: mean 0 and deviation 0.00392" in printed


class Theirs(torch.nn.Module):
    """The run's student as a Keras user would have it: BGR values from 0 to 255, channels last, and a softmax."""

    def __init__(self, run):
        super().__init__()
        self.student = Run(run).task().classifier

    def forward(self, images):
        features = self.student.features(images[..., [2, 1, 0]].permute(0, 3, 1, 2))
        return self.student.head(features.view(1, -1))[:, [0, 1, 2]].softmax(1)


@pytest.fixture(scope="module")
def onnx_file(run, tmp_path_factory):
    file = tmp_path_factory.mktemp("onnx") / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Theirs(run).eval(), torch.zeros(1, 32, 32, 3), file, opset_version=19, dynamo=False)
    return file


def test_a_bare_onnx_file_is_quantized_and_bundled(onnx_file, photos, tmp_path):
    result = edgekit.export(onnx_file, data=photos, target="trt", precision="int8", max_drop=5, out=tmp_path)
    assert edgekit.eval(result.bundle, photos).top1 == 100
    assert onnx.load(result.bundle / "model.onnx").opset_import[0].version == 16


def test_a_bare_onnx_file_is_timed_as_it_is(onnx_file):
    (result,) = edgekit.bench(onnx_file, seconds=0.05)
    assert result.size_mb == round(onnx_file.stat().st_size / 1e6, 2) and 0 < result.p50_ms < result.photo_to_label_ms


def test_a_teacher_with_these_classes_is_not_trained_again(onnx_file, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.training.teacher.outputs.fit_head", None)
    result = edgekit.distill(photos, out=tmp_path, teacher=onnx_file, overrides=ONE_EPOCH)
    assert result.teacher_val_top1 == 100


def test_a_module_trains_into_a_run_that_opens_without_its_code(photos, tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10), nn.Softmax(1)]
    module = nn.Sequential(*layers)
    before = deepcopy(module.state_dict())
    dataset = ImageFolder(photos / "train")
    result = edgekit.distill(dataset, out=tmp_path / "run", teacher=module, student=module, overrides=ONE_EPOCH)
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert result.classes == list(COLOURS) and Run(result.run).task().classifier.is_graph
    bundle = edgekit.export(result.run, target="onnx", precision="fp32", out=tmp_path / "bundle").bundle
    assert edgekit.eval(bundle, photos).top1 == edgekit.eval(result.run, photos).top1 > 90


def test_a_transformers_folder_is_a_student(photos, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    ViTForImageClassification(ViTConfig(image_size=48, patch_size=16, **sizes)).save_pretrained(tmp_path / "vit")
    result = edgekit.distill(
        photos, out=tmp_path / "run", teacher="none", student=tmp_path / "vit", overrides=ONE_EPOCH
    )
    assert result.size == 48 and edgekit.eval(result.run, photos / "train").top1 > 50
