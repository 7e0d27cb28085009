import argparse

import pytest
import timm
import torch
import torchvision

from edgekit import EdgekitError
from edgekit.models.classifier import Classifier
from edgekit.models.foreign import architectures
from edgekit.models.sources import find_source, find_sources


@pytest.fixture(autouse=True)
def _few_architectures(monkeypatch):
    names = ["test_resnet", "test_vit", "resnet10t", "resnet18", "resnet34", "mobilenetv3_small_050"]
    monkeypatch.setattr(architectures.timm, "list_models", lambda: names)
    monkeypatch.setattr(architectures, "torchvision_names", lambda: ["torchvision/shufflenet_v2_x0_5"])


def prefixed(model, prefix):
    return {prefix + name: value for name, value in model.state_dict().items()}


def computes_the_same(source, model, size):
    classifier, images = Classifier(source, size, 1).eval(), torch.randn(2, 3, size, size)
    classifier.set_head(*source.head)
    return torch.allclose(classifier.head(classifier.backbone(images)), model.eval()(images), atol=1e-4)


@pytest.mark.parametrize(
    "saved",
    [
        lambda model: model.state_dict(),
        lambda model: model,
        lambda model: {"epoch": 3, "model_state_dict": prefixed(model, "module."), "args": argparse.Namespace(lr=1)},
        lambda model: {"state_dict": prefixed(model, "net._orig_mod.") | {"loss.weight": torch.ones(5)}},
    ],
)
def test_checkpoints_as_people_save_them(tmp_path, saved):
    model = timm.create_model("test_resnet", num_classes=5)
    torch.save(saved(model), tmp_path / "best.ckpt")
    source = find_source("student", str(tmp_path / "best.ckpt"), "pretrained")
    assert source.name == "test_resnet" and computes_the_same(source, model, 32)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("resnet34", lambda: torchvision.models.resnet34(num_classes=4)),
        ("torchvision/shufflenet_v2_x0_5", lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=4)),
        ("test_vit", lambda: timm.create_model("test_vit", num_classes=4, img_size=64)),
    ],
)
def test_the_tensors_tell_the_architecture(tmp_path, name, build):
    torch.save({"model": (model := build()).state_dict(), "class_to_idx": {"b": 0, "a": 1}}, tmp_path / "best.pt")
    (source,) = find_sources("student", str(tmp_path / "best.pt"), "pretrained")
    assert (source.name, source.classes) == (name, ["b", "a"]) and computes_the_same(source, model, 64)
    assert name != "test_vit" or source.own_shape == (64, 64)


def test_code_in_a_checkpoint_never_runs(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"model": timm.create_model("test_resnet").state_dict(), "extra": Touches()}, tmp_path / "best.pt")
    assert find_source("student", str(tmp_path / "best.pt"), "pretrained").name == "test_resnet"
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("model.keras", lambda file: file.touch(), "is a Keras model"),
        ("model.pt", lambda file: file.write_text("text"), "no checkpoint"),
        ("model.onnx", lambda file: file.write_text("text"), "no ONNX model"),
        ("model.pt", lambda file: torch.save({"loss": 1}, file), "holds no model's weights"),
        ("model.pt", lambda file: torch.save(torch.nn.Linear(3, 2).state_dict(), file), "fit no architecture"),
    ],
)
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(EdgekitError, match=message):
        find_source("teacher", str(tmp_path / name), "pretrained")
