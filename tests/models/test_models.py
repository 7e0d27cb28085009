import subprocess
import sys

import pytest
import safetensors.torch
import timm
import torch

from edgekit import EdgekitError
from edgekit.models.backbones import Source, create_backbone
from edgekit.models.classifier import Classifier
from edgekit.models.freezing import freeze_until_stride, start_training
from edgekit.models.heads import fit_discriminant, fit_ridge
from edgekit.models.norms import recentre
from edgekit.models.sources import find_source
from edgekit.models.teacher import Teacher
from edgekit.training.compute import Compute, fast_gradients
from edgekit.training.inference import on_openvino


def images():
    return torch.randint(256, (3, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_a_local_file_is_loaded(tmp_path):
    saved = timm.create_model("test_resnet", num_classes=7)
    safetensors.torch.save_file(saved.state_dict(), tmp_path / "test_resnet.safetensors")
    source = find_source("student", str(tmp_path / "test_resnet.safetensors"), "pretrained")
    assert torch.equal(create_backbone(source, 32).conv1[0].weight, saved.conv1[0].weight)


def test_weights_that_cannot_be_had_are_never_a_random_start(tmp_path):
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), tmp_path / "other.safetensors")
    with pytest.raises(EdgekitError, match=r"other\.safetensors"):
        create_backbone(Source("test_resnet", str(tmp_path / "other.safetensors")), 32)
    with pytest.raises(EdgekitError, match="Cannot load test_byobnet"):  # the tests run offline
        create_backbone(Source("test_byobnet", "pretrained"), 32)
    with pytest.raises(EdgekitError, match="Did you mean 'resnet18'"):
        find_source("student", "resnt18", "pretrained")


def test_a_cut_vit_computes_what_the_whole_one_does():
    classifier = Classifier(Source("test_vit", "random"), 64, 3).eval()
    teacher = Teacher(classifier)
    expected = classifier.features(images())
    assert torch.allclose(teacher(images()).features, expected, atol=1e-5)
    assert torch.allclose(teacher.tail.class_token(teacher.trunk(images())), expected, atol=1e-5)
    assert all(p.requires_grad for p in teacher.tail.parameters())


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_the_teacher_is_the_same_on_openvino(name):
    teacher = Teacher(Classifier(Source(name, "random"), 64, 3))
    inputs = images()
    for stage in filter(None, (teacher.trunk, teacher.tail)):
        expected = stage(inputs)
        expected = [expected] if isinstance(expected, torch.Tensor) else expected
        for ours, theirs in zip(on_openvino(stage, inputs[:2])(inputs), expected, strict=True):
            assert (ours - theirs).norm() < 0.05 * theirs.norm()  # it may compute in bf16
        inputs = expected[0].detach()


def test_frozen_early_layers_keep_their_statistics():
    backbone = create_backbone(Source("mobilenetv4_conv_small", "random"), 64)
    freeze_until_stride(backbone, 64, 4)
    start_training(backbone)
    assert not any(p.requires_grad for p in backbone.blocks[0].parameters())
    assert all(p.requires_grad for p in backbone.blocks[1:].parameters())
    assert (backbone.bn1.training, backbone.norm_head.training) == (False, True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_rerouted_convolutions_give_the_same_results(dtype, tolerance, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    model = Classifier(Source("test_efficientnet", "random"), 64, 3).eval()
    compute = Compute(torch.device("cpu"), dtype)
    with fast_gradients(model, compute), compute.autocast():
        assert any("forward" in vars(layer) for layer in model.modules())
        fast = model(images()).logits
    assert fast.dtype == dtype
    assert not any("forward" in vars(layer) for layer in model.modules())
    assert torch.allclose(fast.float(), model(images()).logits, atol=tolerance)


def test_after_recentring_training_mode_computes_what_the_pretrained_model_did():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU()).eval()
    torch.nn.init.normal_(model[1].weight)
    photos = 5 + 3 * torch.randn(16, 3, 32, 32)
    before = model(photos)
    recentre(model, lambda: model(photos))
    assert torch.allclose(model(photos), before, atol=1e-4)
    assert torch.allclose(model.train()(photos), before, atol=1e-2)


def test_closed_form_heads():
    torch.manual_seed(0)
    labels = torch.arange(200) % 2
    # The classes differ along a quiet direction, beside a loud and useless one.
    features = torch.stack([labels + 0.1 * torch.randn(200), 30 * torch.randn(200)], 1)
    head = torch.nn.Linear(2, 2)
    fit_discriminant(head, features, labels, shrinkage=1e-5)
    assert torch.equal(head(features).argmax(1), labels)
    fit_ridge(head, features, 2 * features + 1, penalty=1e-12)
    assert torch.allclose(head(features), 2 * features + 1, atol=1e-3)


def test_a_huge_hub_timeout_is_one_that_a_socket_can_wait_for(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", str(10**10))
    program = "from edgekit.models.backbones import hub; print(hub.HF_HUB_ETAG_TIMEOUT)"
    assert 10**6 < int(subprocess.check_output([sys.executable, "-c", program])) < 2**31 / 1000
