import json

import pytest
import timm
import torch
from samples import COLOURS, write_photos

import edgekit
from edgekit.runs.reading import Run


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


def test_another_order_is_refused_until_it_is_named(run, photos, tmp_path):
    checkpoint = save_checkpoint(run, tmp_path / "best.pth", [2, 1, 0])
    with pytest.raises(edgekit.EdgekitError, match="another order"):
        export(checkpoint, photos)
    config = {
        "architecture": "test_resnet",
        "label_names": ["red", "green", "blue"],
        "pretrained_cfg": {"input_size": [3, 32, 32]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert edgekit.eval(export(checkpoint, photos, architecture=None, size=None).bundle, photos).top1 == 100


@pytest.mark.parametrize(("architecture", "message"), [(None, "--architecture"), ("test_vit", "is not a test_vit")])
def test_the_architecture_must_be_known_and_right(run, photos, tmp_path, architecture, message):
    with pytest.raises(edgekit.EdgekitError, match=message):
        export(save_checkpoint(run, tmp_path / "best.pth", [0, 1, 2]), photos, architecture=architecture)


def test_lagging_averaged_weights_and_another_normalisation_are_found_and_stated(run, photos, tmp_path, capsys):
    checkpoint = save_checkpoint(run, tmp_path / "last.pth", [0, 1, 2])
    weights, normalise = torch.load(checkpoint)["state_dict"], Run(run).task().classifier.normalise
    weights["conv1.0.weight"] *= normalise.scale  # as if it had trained on values from 0 to 255
    weights["conv1.1.running_mean"] += (weights["conv1.0.weight"] * normalise.mean).sum((1, 2, 3))
    lagging = timm.create_model("test_resnet", num_classes=3).state_dict()
    torch.save({"state_dict": weights, "state_dict_ema": lagging}, checkpoint)
    assert edgekit.eval(export(checkpoint, photos, precision="fp32").bundle, photos).top1 == 100
    printed = capsys.readouterr().err
    assert "Weights: state_dict (" in printed and "Normalisation: mean 0 and deviation 0.00392" in printed
    assert "Share cut from each edge: " in printed
