"""NVIDIA's own parser and builder, which in TensorRT-RTX need no GPU, and our lint."""

import numpy as np
import onnx
import pytest
from graphs import PIXELS, graph_of
from onnx import helper, numpy_helper

from edgekit import EdgekitError
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.qdq import to_qdq
from edgekit.exporting.targets import TARGETS
from edgekit.exporting.targets.trt.lint import lint
from edgekit.runtime.engines.base import ModelFile
from edgekit.runtime.engines.trt.building import build_engine
from edgekit.runtime.engines.trt.cache import CacheEntry
from edgekit.settings.profile import load_profile

TRT = TARGETS["trt"].converter
STUDENTS = ["mobilenetv4_conv_small", "mobilenetv3_small_100", "mobilenetv3_large_100", "resnet18", "test_vit"]


def int8_of(graph):
    profile = load_profile("jetson").model_copy(update={"range_estimator": "minmax"})
    return to_qdq(Int8Model.calibrated(graph, profile, False, PIXELS[:8]), PIXELS)


@pytest.mark.parametrize("student", STUDENTS)
def test_nvidias_builder_takes_each_student(student, tmp_path):
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    graph = graph_of(student, TRT.highest_opset)
    for precision, model in (("fp16", graph.to_onnx()), ("int8", int8_of(graph))):
        (path,) = TRT.write(model, precision, tmp_path / "model")
        plan = build_engine(trt, ModelFile("trt", path, precision), {"pixels": 16}, CacheEntry("timings"))
        assert len(plan) > sum(value.numel() for value in graph.constants.values()) / 2


def test_a_graph_that_the_parser_refuses_gets_its_reason(tmp_path):
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    (tmp_path / "model.onnx").write_bytes(b"no graph")
    with pytest.raises(EdgekitError, match="cannot read"):
        build_engine(trt, ModelFile("trt", tmp_path / "model.onnx"), {"pixels": 16}, CacheEntry("timings"))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    (path,) = TRT.write(int8_of(graph_of("test_resnet", 16)), "int8", tmp_path_factory.mktemp("trt") / "model")
    return path


def nodes(model, kind):
    return [node for node in model.graph.node if node.op_type == kind]


def producer(model, name):
    return next(node for node in model.graph.node if name in node.output)


def change(model, name, edit):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(edit(numpy_helper.to_array(tensor))), name))


def pair_before(model, position):
    """The Q and DQ of the second convolution's activation (0) or weights (1)."""
    dequantize = producer(model, nodes(model, "Conv")[1].input[position])
    return producer(model, dequantize.input[0]), dequantize


def quantize_input(model, reader, position):
    grid, name = pair_before(model, 0)[0].input[1:], reader.input[position]
    model.graph.node.append(helper.make_node("QuantizeLinear", [name, *grid], ["q"]))
    model.graph.node.append(helper.make_node("DequantizeLinear", ["q", *grid], ["dq"]))
    reader.input[position] = "dq"


def test_only_the_skip_branch_of_each_sum_is_quantized(clean):
    model = onnx.load(clean)
    assert not lint(model)
    assert {tuple(producer(model, name).op_type for name in add.input) for add in nodes(model, "Add")} == {
        ("Conv", "DequantizeLinear")
    }


FAULTS = {
    "zero point of 0": lambda m: change(m, pair_before(m, 0)[0].input[2], lambda zero: zero + 1),
    "explicit int8": lambda m: change(m, pair_before(m, 0)[0].input[2], lambda zero: zero.astype(np.uint8)),
    "an explicit": lambda m: pair_before(m, 0)[0].input.pop(),
    "positive scales": lambda m: change(m, pair_before(m, 1)[0].input[1], lambda scale: -scale),
    "activation per channel": lambda m: change(m, pair_before(m, 0)[0].input[1], lambda scale: np.full(32, scale)),
    "on axis 0": lambda m: setattr(pair_before(m, 1)[1].attribute[0], "i", 1),
    "scale for each channel": lambda m: change(m, pair_before(m, 1)[1].input[1], lambda scale: scale[0]),
    "weights too": lambda m: m.graph.node.remove(pair_before(m, 1)[0]),
    "another scale": lambda m: pair_before(m, 0)[1].input.insert(1, nodes(m, "QuantizeLinear")[-1].input[1]),
    "quantized bias": lambda m: quantize_input(m, nodes(m, "Conv")[1], 2),
    "float input": lambda m: m.graph.node.remove(pair_before(m, 0)[1]),
    "layer's output": lambda m: quantize_input(m, nodes(m, "Relu")[0], 0),
    "both branches": lambda m: quantize_input(m, nodes(m, "Add")[0], 0),
    "reads uint8": lambda m: setattr(nodes(m, "Cast")[0], "op_type", "Transpose"),
    "QLinearConv": lambda m: setattr(nodes(m, "Conv")[0], "op_type", "QLinearConv"),
    "LayerNormalization": lambda m: setattr(nodes(m, "Relu")[0], "op_type", "LayerNormalization"),
    "antialiases": lambda m: m.graph.node.append(helper.make_node("Resize", ["x"], ["y"], antialias=1)),
    "opset 18": lambda m: setattr(m.opset_import[0], "version", 18),
    "domain com.microsoft": lambda m: m.opset_import.append(helper.make_opsetid("com.microsoft", 1)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_lint_finds(clean, message):
    model = onnx.load(clean)
    FAULTS[message](model)
    assert message in " ".join(lint(model))


def test_a_graph_that_fails_the_lint_is_not_written(tmp_path):
    with pytest.raises(EdgekitError, match="LayerNormalization"):
        TRT.write(graph_of("test_vit", 17).to_onnx(), "fp16", tmp_path / "model")
    assert not list(tmp_path.iterdir())
