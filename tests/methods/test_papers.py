"""Each paper's equations on numbers small enough to work by hand, and its parameter counts."""

import math

import pytest
import safetensors.torch
import timm
import torch
from pytest import approx
from samples import loss_of
from torch import tensor

from edgekit.methods import HEADS, losses
from edgekit.methods.episodic import FewShotModel
from edgekit.methods.ffsnet import Relation, local_score, place_cosines
from edgekit.methods.rsad import saliency_guidance
from edgekit.models.attention import ATTENTIONS, ChannelGate, PlaceGate
from edgekit.models.backbones import Source, create_backbone
from edgekit.models.classifier import Classifier
from edgekit.settings.recipe import load_recipe

RECIPE = load_recipe()


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def head(method, shape, **changes):
    options = getattr(RECIPE, method, None)
    return HEADS[method](shape, options and options.model_copy(update=changes))


def test_pam_gates_channels_by_their_maxima():
    gate = ChannelGate(4)
    for weight in gate.parameters():
        weight.data.fill_(0.5)
    maps = tensor([[1.0, 0], [0, 2], [-1, -1], [0, 0]]).view(1, 4, 1, 2)
    # The maxima sum to 2, and the four layers give 1, 1, 0.5 and 0.5.
    assert torch.allclose(gate(maps), maps * (1 + sigmoid(0.5)))


def test_pam_gates_places_by_their_maxima():
    gate = PlaceGate(2)
    gate.conv.weight.data[0, 0, 3, 3:5] = tensor([1.0, -1.0])  # a place's maximum, less its right neighbour's
    maps = tensor([[1.0, 0], [3, 2]]).view(1, 2, 1, 2)
    assert torch.allclose(gate(maps), maps * tensor([1 + sigmoid(3 - 2), 1 + sigmoid(2)]))


def test_sad_and_its_alternatives():
    student, teacher = tensor([[0.5, 0.5]]).log().requires_grad_(), tensor([[0.8, 0.2]]).log()
    assert loss_of(losses.sad, student, teacher, temperature=1, sad_reduction="mean").item() == approx(0.09)
    assert loss_of(losses.sad, student, teacher, temperature=1, sad_reduction="sum").item() == approx(0.18)
    assert loss_of(losses.sad, student, teacher, temperature=2, sad_reduction="mean").item() == approx(
        (2 / 3 - 1 / 2) ** 2
    )
    assert loss_of(losses.soft_ce, student, teacher).item() == approx(math.log(2))
    gradients = [
        torch.autograd.grad(loss_of(loss, student, teacher, temperature=2), student)[0]
        for loss in (losses.kd, losses.soft_ce)
    ]
    assert torch.allclose(*gradients)


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext"])
def test_attention_starts_as_the_identity(name, attention):
    images, features = torch.rand(2, 3, 64, 64) * 255, []
    for source in (Source(name, "random"), Source(name, "random", attention)):
        torch.manual_seed(0)
        features.append(Classifier(source, 64, 3).features(images))
    assert torch.allclose(*features, atol=1e-5)


@pytest.mark.parametrize("name", ["test_vit", "test_mambaout", "pvt_v2_b0"])
def test_pam_attaches_to_tokens_and_to_channels_last_maps(name):
    model = Classifier(Source(name, "random", "pam", "max"), 64, 3)
    model(torch.rand(2, 3, 64, 64) * 255).logits.square().sum().backward()
    assert model.backbone.attention.stages[1].conv.weight.grad.any()


def test_epanet_counts():
    student = Classifier(Source("mit_b0", "random", "pam", "max"), 64, 11)
    parts = count(student.backbone.inner), count(student.backbone.attention), count(student.head)
    assert (parts, count(student)) == ((3_319_392, 81_969, 2_827), 3_404_188)
    with torch.device("meta"):
        assert count(timm.create_model("mit_b4", num_classes=0)) == 60_842_688
        assert count(timm.create_model("pvt_v2_b0", num_classes=0)) == 3_409_760
        assert count(ChannelGate(512)) + count(PlaceGate(512)) == 327_729


def test_mit_loads_the_names_that_transformers_saves(tmp_path):
    original, saved = timm.create_model("mit_b0").state_dict(), {}
    for name, value in original.items():
        parts = name.replace("patch_embed", "stages.0.downsample").split(".")
        if parts[0] == "head":
            saved[f"classifier.{parts[1]}"] = value
            continue
        stage, kind, rest = parts[1], parts[2], ".".join(parts[3:]).replace("norm", "layer_norm")
        theirs = {"downsample": "patch_embeddings", "blocks": "block", "norm": "layer_norm"}[kind]
        for ours, new in {"norm1": "norm_1", "norm2": "norm_2", "attn.proj": "attention.output.dense"}.items():
            rest = rest.replace(ours, new)
        for ours, new in {"attn": "attention.self", ".q.": ".query.", "fc": "dense", "dwconv": "dwconv.dwconv"}.items():
            rest = rest.replace(ours, new)
        name = f"segformer.encoder.{theirs}.{stage}.{rest}"
        halves = zip((".key.", ".value."), value.chunk(2), strict=True) if ".kv." in name else [("", value)]
        saved |= {name.replace(".kv.", part): half.clone() for part, half in halves}
    safetensors.torch.save_file(saved, tmp_path / "mit.safetensors")
    loaded = create_backbone(Source("mit_b0", str(tmp_path / "mit.safetensors")), 64).state_dict()
    assert all(torch.equal(value, original[name]) for name, value in loaded.items())


def test_prototypes_are_means_and_scores_are_squared_distances():
    model = FewShotModel(Classifier(Source("conv4", "random"), 32, 2), head("protonet", (64, 2, 2))).eval()
    images = torch.rand(2, 3, 3, 32, 32) * 255
    queries, prototypes = model.episode(images, shot=2)
    assert torch.allclose(prototypes[1], model(images[1, :2]).mean(0), atol=1e-5)
    assert torch.allclose(queries, model(images[:, 2]), atol=1e-5)
    assert model.head(tensor([[1.0, 2]]), tensor([[1.0, 0], [4, 6]])).tolist() == [[-4, -25]]


def test_rhs_highlights_then_summarizes():
    rhs = head("rsad", (2, 1, 2))
    for layer in (rhs.to_query, rhs.to_key):
        layer.weight.data = torch.eye(2)
    # Both of the query's places are (1, 0). The prototype's are (1, 0) and (0, 2).
    query, prototype = tensor([[1.0, 1, 0, 0]]), tensor([[1.0, 0, 0, 2]])
    near = math.e / (math.e + 1)  # the softmax of the cosines 1 and 0
    # Each place gains (near, 2 - 2 near); the mean plus the maximum is then:
    x, y = 1.5 + 2 * near, 3 + 4 * (1 - near)
    assert rhs(query, prototype).item() == approx(10 * x / math.hypot(x, y))
    assert head("rsad", (2, 1, 2), head="none")(query, prototype).item() == approx(10 * 1.5 / math.hypot(1.5, 3))


def test_saliency_guidance():
    image, foreground, label = tensor([[0.5, 0.5]]).log(), tensor([[0.8, 0.2]]).log(), tensor([0])
    forward = 0.5 * math.log(0.5 / 0.8) + 0.5 * math.log(0.5 / 0.2)
    backward = 0.8 * math.log(0.8 / 0.5) + 0.2 * math.log(0.2 / 0.5)
    terms = {name: value.item() for name, value in saliency_guidance(image, foreground, label, RECIPE.rsad).items()}
    assert terms == approx({"ce": -math.log(0.5), "peer_ce": -math.log(0.8), "guidance": 5 * (forward + backward)})
    one_way = RECIPE.rsad.model_copy(update={"guidance": "one-way", "alpha": 1})
    assert saliency_guidance(image, foreground, label, one_way)["guidance"].item() == approx(forward)


def test_rsad_counts():
    model = Classifier(Source("resnet12", "random"), 84, 2)
    assert (count(model.backbone), model.map_shape) == (7_996_800, (512, 5, 5))
    assert count(head("rsad", model.map_shape)) == 524_288 + 1  # and the temperature
    assert Classifier(Source("conv4", "random"), 84, 2).map_shape == (64, 5, 5)


def test_the_local_score_weights_the_tasks_best_places():
    # One query place against two classes of three places.
    attention = tensor([[0.5, 0.2, -0.9], [0.3, 0.1, 0.0]]).view(1, 1, 2, 3)
    similarity = tensor([[1.0, 0.5, 1.0], [-1.0, 1.0, 1.0]]).view(1, 1, 2, 3)
    assert local_score(similarity, attention, 3)[0].tolist() == approx([0.5 + 0.2 * 0.5, -0.3], abs=1e-5)
    assert local_score(similarity, -attention.abs(), 3).tolist() == [[0, 0]]
    same = torch.ones(1, 1, 2, 3)
    assert local_score(same, same, 3)[0].tolist() == approx([0.5, 0.5], abs=1e-5)
    assert place_cosines(tensor([3.0, 4]).view(1, 2, 1, 1), torch.eye(2).view(2, 2, 1, 1)).flatten().tolist() == approx(
        [0.6, 0.8]
    )


def test_the_split_convolution_equals_one_over_stacked_maps():
    relation, (query, prototype) = Relation(4, 10).eval(), torch.rand(2, 1, 4, 10, 10)
    weight = torch.cat([relation.of_prototype.weight, relation.of_query.weight], 1)
    stacked = torch.conv2d(torch.cat([prototype, query], 1), weight, relation.of_query.bias)
    assert torch.allclose(relation(query, prototype), relation.rest(stacked), atol=1e-6)


def test_ffsnet_fuses_by_the_mean_and_learns_by_squared_error(monkeypatch):
    fused = head("ffsnet", (4, 10, 10))
    monkeypatch.setattr(fused, "_scores", lambda *_: {"global": tensor([[0.8, 0.4]]), "local": tensor([[0.4, 0.0]])})
    assert fused(None, None)[0].tolist() == approx([0.6, 0.2])
    terms = {name: value.item() for name, value in fused.losses(None, [0, 0], tensor([0])).items()}
    assert terms == approx({"global": (0.04 + 0.16) / 2, "local": 0.36 / 2})


def test_ffsnet_counts():
    model = Classifier(Source("conv4_fine", "random"), 84, 2)
    fused = head("ffsnet", model.map_shape)
    assert model.map_shape == (64, 19, 19)
    assert (count(model.backbone), count(fused.relation), count(fused.phi)) == (113_088, 115_601, 4_224)


def cosine(one, other):
    return float(one @ other / (one.norm() * other.norm()))


@torch.no_grad()
def test_rhs_equals_a_loop_over_its_equations():
    torch.manual_seed(0)
    rhs, queries, prototypes = head("rsad", (4, 2, 3)), torch.randn(2, 4, 6), torch.randn(3, 4, 6)
    w_q, w_k = (torch.nn.init.normal_(layer.weight) for layer in (rhs.to_query, rhs.to_key))

    def summary(places):
        return sum(places) / len(places) + torch.stack(places).max(0).values

    def score(query, prototype):
        keys, refined = [w_k @ place for place in prototype.T], []
        for own, asked in zip(prototype.T, query.T, strict=True):
            powers = [math.exp(cosine(w_q @ asked, key)) for key in keys]
            refined.append(own + sum(power / sum(powers) * key for power, key in zip(powers, keys, strict=True)))
        return 10 * cosine(summary(list(query.T)), summary(refined))

    expected = tensor([[score(query, prototype) for prototype in prototypes] for query in queries])
    assert torch.allclose(rhs(queries.flatten(1), prototypes.flatten(1)), expected, atol=1e-4)


@torch.no_grad()
def test_the_local_score_equals_a_loop_over_its_equations():
    torch.manual_seed(0)
    fused, queries, prototypes = head("ffsnet", (8, 4, 4)).eval(), torch.randn(2, 8, 4, 4), torch.randn(3, 8, 4, 4)

    def places(maps):
        return list(zip(maps.flatten(1).T, fused.phi(maps[None])[0].flatten(1).T, strict=True))

    support = [(label, *place) for label, prototype in enumerate(prototypes) for place in places(prototype)]
    expected = torch.zeros(2, 3)
    for row, query in enumerate(queries):
        for plain, projected in places(query):
            matches = [(cosine(projected, other), cosine(plain, own), label) for label, own, other in support]
            best = sorted(matches, reverse=True)[:3]
            for attention, similarity, label in best:
                expected[row, label] += attention / sum(match[0] for match in best) * similarity / 16
    assert torch.allclose(fused._scores(queries.flatten(1), prototypes.flatten(1))["local"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("distance", "expected"),
    [("squared", 0.18), ("l1", 0.6), ("cosine", 1 - 0.5 / math.sqrt(0.5 * 0.68)), ("logits", 2 * math.log(2) ** 2)],
)
def test_the_readings_of_sad(distance, expected):
    student, teacher = tensor([[3.0, 3.0]]), tensor([[0.8, 0.2]]).log()
    settings = {"temperature": 1, "sad_reduction": "sum", "sad_distance": distance}
    assert loss_of(losses.sad, student, teacher, **settings).item() == approx(expected, abs=1e-6)
