import json
import sys
from importlib import import_module

import numpy as np
import onnx
import pytest
from samples import TINY_EPISODES

import edgekit
from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.targets import TARGETS, Target
from edgekit.exporting.tracing import trace
from edgekit.models.backbones import RANDOM, Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.engines import open_runner
from edgekit.runtime.engines.base import ModelFile
from edgekit.runtime.engines.coreml import class_labels
from edgekit.runtime.measure.verification import verify_bundle
from edgekit.settings.profile import load_profile
from edgekit.workflows.opening import open_model

PIXELS = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_text())


def traced(student):
    return Graph(trace(Deployed(Classifier(Source(student, RANDOM), 64, 3), 1), list("abc"), 17)).to_onnx()


@pytest.mark.parametrize("target", ["litert", "coreml"])
@pytest.mark.parametrize("student", ["test_efficientnet", "test_convnext", "test_vit"])
def test_other_kinds_of_student_convert(target, student, tmp_path):
    model = traced(student)
    (source,), converted = (TARGETS[t].converter.write(model, "fp32", tmp_path / "model") for t in ("onnx", target))
    expected, actual = (
        open_runner(ModelFile(*file), stand_in=TARGETS[target].stand_in).run(PIXELS)
        for file in (("onnx", source), (target, converted[0]))
    )
    assert np.allclose(actual.embedding, expected.embedding, atol=1e-3 * np.abs(expected.embedding).max())


def test_the_core_ml_simulation_tells_constants_of_one_name_apart(tmp_path, monkeypatch):
    loader = import_module("coremltools.converters.mil.frontend.milproto.load")
    file = ModelFile("coreml", TARGETS["coreml"].converter.write(traced("test_resnet"), "fp32", tmp_path / "model")[0])
    expected, load = open_runner(file, stand_in=TARGETS["coreml"].stand_in).run(PIXELS), loader.load

    def load_with_one_name(*arguments):
        program = load(*arguments)
        for operator in program.functions["main"].find_ops(op_type="const"):
            operator.outputs[0].name = "const_0"
        return program

    monkeypatch.setattr(loader, "load", load_with_one_name)
    actual = open_runner(file, stand_in=TARGETS["coreml"].stand_in).run(PIXELS)
    assert np.array_equal(actual.probabilities, expected.probabilities)


def test_an_operator_that_cannot_be_converted_is_named(tmp_path):
    model = traced("test_resnet")
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Softsign"
    with pytest.raises(edgekit.EdgekitError, match="Softsign"):
        TARGETS["litert"].converter.write(model, "fp32", tmp_path / "model")


def test_the_gpu_lint_names_what_the_delegate_leaves(tmp_path):
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    (file,) = TARGETS["litert"].converter.write(traced("test_efficientnet"), "fp32", tmp_path / "model")
    assert TARGETS["litert"].converter.inspect(file, load_profile("android"))["gpu_delegate_problems"] == []
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(file.read_bytes()))
    softmax = next(code for code in model.operatorCodes if code.builtinCode == schema.BuiltinOperator.SOFTMAX)
    softmax.builtinCode = softmax.deprecatedBuiltinCode = schema.BuiltinOperator.UNIQUE
    file.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    assert TARGETS["litert"].converter.inspect(file, load_profile("android"))["gpu_delegate_problems"] == [
        "it has no UNIQUE"
    ]


def test_the_ios_app_holds_a_classifier_with_an_image_input(run, odd_classes, tmp_path):
    from coremltools.models.utils import load_spec

    result = edgekit.export(run, app="ios", out=tmp_path / "bundle")
    assert (result.target, result.precision) == ("coreml", "fp16")
    measured_by = "Core ML" if sys.platform == "darwin" else "simulation"
    assert manifest_of(result.bundle)["checks"] == {"structure": True, "measured_by": measured_by}
    enrolled = edgekit.enroll(result.bundle, odd_classes, out=tmp_path / "more").bundle
    assert verify_bundle(open_model(enrolled)).passed
    data = enrolled / "ios/Sources/EdgeKit/Model"
    description = load_spec(str(data / "model.mlpackage")).description
    assert (description.input[0].type.imageType.width, description.predictedFeatureName) == (32, "classLabel")
    assert class_labels(load_spec(str(data / "model.mlpackage"))) == ["blue", "green", "red"]
    assert (len(manifest_of(data)["classes"]), manifest_of(data)["modelClasses"]) == (5, ["blue", "green", "red"])
    assert not any("onerror" in source.read_text() for source in enrolled.rglob("*.swift"))


@pytest.mark.parametrize("profile", ["android", "ios"])
def test_onnx_for_phones_passes_the_mobile_check(run, photos, tmp_path, profile):
    edgekit.export(run, target="onnx", profile=profile, out=tmp_path)
    assert manifest_of(tmp_path)["checks"] == {"mobile_usability": True}
    assert onnx.load(tmp_path / "model.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert edgekit.eval(tmp_path, photos).top1 == 100


def test_a_missing_extra_gets_its_install_command(run, monkeypatch):
    monkeypatch.setattr(Target, "installed_version", lambda _: None)
    with pytest.raises(edgekit.EdgekitError, match=r'pip install ".\[litert\]"'):
        edgekit.export(run, app="android")


def test_a_head_does_not_go_to_phones(class_splits, tmp_path):
    run = edgekit.distill(class_splits, out=tmp_path / "run", recipe="ffsnet", overrides=TINY_EPISODES, epochs=1).run
    with pytest.raises(edgekit.EdgekitError, match="--recipe fewshot"):
        edgekit.export(run, app="web", out=tmp_path / "bundle")
