from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from graphs import PIXELS, graph_of

from edgekit.exporting.quantize import finetuning
from edgekit.exporting.quantize.correction import compensated_rounding, corrected
from edgekit.exporting.quantize.equalization import equalized
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.qdq import to_qdq
from edgekit.exporting.quantize.ranges import Grid, estimate_grids
from edgekit.exporting.quantize.sensitivity import measure_sensitivity, spare_sensitive
from edgekit.exporting.quantize.simulation import simulate_all, watch
from edgekit.runtime.measure.verification import relative_error
from edgekit.settings.profile import load_profile
from edgekit.settings.recipe import AugmentSettings


def embedding(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(["embedding"], {"pixels": PIXELS})[0]


def error_of(model, graph):
    return relative_error(embedding(to_qdq(model, PIXELS)), embedding(graph.to_onnx()))


@pytest.fixture(scope="module")
def resnet():
    return graph_of("test_resnet")


@pytest.fixture(scope="module")
def int8(resnet):
    return Int8Model.calibrated(resnet, load_profile("cpu"), True, PIXELS)


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", "mobilenetv3_small_050", "test_vit", "test_convnext"]
)
def test_simulation_and_equalization_keep_the_float_answers(name):
    graph = graph_of(name)
    expected = embedding(graph.to_onnx())
    assert relative_error(simulate_all(graph, PIXELS)[1].numpy(), expected) < 1e-3
    assert relative_error(embedding(equalized(graph, PIXELS, True).to_onnx()), expected) < 1e-3


# Shallow models only: a deep random one is chaotic, and magnifies any rounding.
@pytest.mark.parametrize(
    ("name", "limit"), [("test_resnet", 0.11), ("test_efficientnet", 0.32), ("test_vit", 0.03), ("test_convnext", 0.04)]
)
def test_int8_stays_near_the_float_model(name, limit):
    graph = graph_of(name)
    assert error_of(corrected(Int8Model.calibrated(graph, load_profile("cpu"), True, PIXELS), PIXELS), graph) < limit


def test_hard_swish_channels_are_evened_out():
    def unevenness(graph):
        name, peaks = graph.layers[1].input[0], []
        watch(graph, PIXELS, lambda seen, maps: peaks.append(maps.abs().amax((0, 2, 3))) if seen == name else None)
        peak = torch.stack(peaks).amax(0)
        return peak.max() / peak.median()

    graph = graph_of("mobilenetv3_small_050")
    assert unevenness(graph) > 3
    assert unevenness(equalized(graph, PIXELS, False)) < 1.3


def test_correction_and_fine_tuning_each_lower_the_error(resnet, int8, monkeypatch):
    monkeypatch.setattr(finetuning, "_STEPS", 100)
    plain = error_of(int8, resnet)
    assert error_of(corrected(int8, PIXELS), resnet) < 0.9 * plain
    tuned = finetuning.fine_tuned(int8, resnet, PIXELS, 32, AugmentSettings(min_crop=1, flip=False, colour=0))
    assert error_of(tuned, resnet) < plain


def test_compensated_rounding_lets_a_twin_input_make_up_the_error():
    twins = torch.tensor([[1.01, 1.0], [1.0, 1.01]])
    assert compensated_rounding(torch.tensor([[0.4, 0.4]]), twins, 127).sum() == 1
    assert compensated_rounding(torch.tensor([[0.4, 0.4]]), torch.eye(2), 127).sum() == 0


def test_the_default_profile_cannot_saturate_x86(int8):
    model = to_qdq(corrected(int8, PIXELS), PIXELS)
    weights = [
        np.frombuffer(t.raw_data, np.int8) for t in model.graph.initializer if t.name.endswith("weight_quantized")
    ]
    assert len(weights) == len(int8.graph.layers)
    assert 2 * 255 * max(int(np.abs(weight).max()) for weight in weights) < 2**15


def test_a_layer_kept_in_float_stays_float_once_loaded(int8, tmp_path):

    middle = int8.graph.layers[1]
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    model = to_qdq(replace(int8, kept_float=frozenset({middle.name})), PIXELS)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert sum(node.op_type in ("Conv", "FusedConv") for node in onnx.load(tmp_path / "loaded.onnx").graph.node) == 1


def test_a_ruinous_tensor_is_found_and_spared(resnet, int8):
    victim = int8.graph.layers[1].input[0]
    broken = replace(int8, grids=int8.grids | {victim: Grid(int8.grids[victim].scale * 100, 0)})
    sensitivity = measure_sensitivity(broken, PIXELS)
    assert max(sensitivity, key=sensitivity.get) == victim
    assert error_of(spare_sensitive(broken, sensitivity, 0.4), resnet) < error_of(broken, resnet) / 3


def test_estimators_never_reach_past_the_extremes(resnet):
    name = resnet.layers[1].input[0]
    scales = {e: estimate_grids(resnet, PIXELS, [name], e, False)[name].scale for e in ("minmax", "mse", "percentile")}
    assert scales["minmax"] / 5 < scales["mse"] <= scales["minmax"] * 1.0001
    assert scales["minmax"] / 5 < scales["percentile"] <= scales["minmax"]
