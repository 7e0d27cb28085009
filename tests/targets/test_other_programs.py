"""The plain form and the form for NPUs, in the programs that they are for."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import edgekit
from edgekit.exporting.targets import TARGETS
from edgekit.exporting.targets.plain import plain_form
from edgekit.exporting.tracing import trace
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.inputs.photos import prepare
from edgekit.workflows.opening import open_model

MEDIAPIPE = Path(__file__).parents[2] / ".venv/mediapipe/bin/python"


def exported(run, folder, **options):
    return edgekit.export(run, plain=True, out=folder, **options).bundle


def planes_and_answer(bundle, photo):
    predictor = edgekit.Predictor(open_model(bundle))
    pixels = prepare(photo, predictor.model.preprocessing)
    return pixels.transpose(2, 0, 1)[None].astype(np.float32), predictor.predict_one(photo).probabilities


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_opencv_gives_the_runtimes_answers(run, photos, tmp_path, precision):
    bundle = exported(run, tmp_path / "bundle", target="onnx", precision=precision)
    model, (planes, expected) = onnx.load(bundle / "model.onnx"), planes_and_answer(bundle, photos / "test/red/0.jpg")
    assert [output.name for output in model.graph.output] == ["probabilities"] and model.opset_import[0].version == 13
    net = cv2.dnn.readNetFromONNX(str(bundle / "model.onnx"))
    net.setInput(planes)
    assert net.forward()[0] == pytest.approx(expected, abs=0.03)
    shutil.copy(photos / "test/red/0.jpg", bundle / "photo.jpg")
    code = re.search(r"```python\n(.*?)```", (bundle / "README.md").read_text("utf-8"), re.S)[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=bundle, text=True).startswith("red ")
    assert edgekit.verify(bundle, data=photos / "test").passed and edgekit.eval(bundle, photos).top1 == 100
    with pytest.raises(edgekit.EdgekitError, match="without --plain"):
        edgekit.enroll(bundle, photos / "test", out=tmp_path / "more", replace=True)


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_vit"])
def test_opset_13_computes_the_same(name):
    model = trace(Deployed(Classifier(Source(name, "random"), 32, 3), 0.01), ["a", "b", "c"], 16)
    pixels = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"pixels": pixels})[0]
    plain = plain_form(model, takes_floats=True)
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32)
    (actual,) = onnxruntime.InferenceSession(plain.SerializeToString()).run(None, {"pixels": planes})
    assert plain.opset_import[0].version == 13 and np.allclose(actual, expected, atol=1e-3)


def test_deepstream_and_jetson_inference_get_their_files(run, photos, tmp_path):
    bundle = exported(run, tmp_path, target="trt")
    assert (bundle / "deepstream-labels.txt").read_text() == "blue;green;red\n"
    assert "network-type=1" in (bundle / "README.md").read_text("utf-8")
    planes, expected = planes_and_answer(bundle, photos / "test/green/0.jpg")
    mean, std = (np.float32(values).reshape(3, 1, 1) for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    session = onnxruntime.InferenceSession(bundle / "jetson-inference.onnx")
    assert session.run(None, {"pixels": (planes / 255 - mean) / std})[0][0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("target", ["openvino", "coreml"])
def test_other_targets_have_a_plain_form(run, photos, tmp_path, target):
    bundle = exported(run, tmp_path, target=target, precision="fp32")
    assert edgekit.predict(bundle, photos / "test/red/0.jpg")[0].embedding.size == 0
    assert edgekit.eval(bundle, photos).top1 == 100 and not (bundle / "support.npz").exists()


def test_a_plain_tflite_names_its_classes(run, photos, tmp_path):
    bundle = exported(run, tmp_path, target="litert", precision="fp32")
    assert ZipFile(bundle / "model.tflite").read("labels.txt") == b"blue\ngreen\nred\n"
    if not MEDIAPIPE.exists():
        return
    code = """
import json, sys, mediapipe
classifier = mediapipe.tasks.vision.ImageClassifier.create_from_model_path(sys.argv[1])
result = classifier.classify(mediapipe.Image.create_from_file(sys.argv[2]))
print(json.dumps([head.categories[0].category_name for head in result.classifications]))
"""
    said = subprocess.check_output([MEDIAPIPE, "-c", code, bundle / "model.tflite", photos / "test/red/0.jpg"])
    assert json.loads(said) == ["red"]


def test_vela_leaves_nothing_to_the_cpu(run, photos, tmp_path):
    bundle = edgekit.export(run, target="litert", profile="npu", out=tmp_path / "bundle").bundle
    command = [sys.executable, "-m", "ethosu.vela", bundle / "model.tflite", "--output-dir", tmp_path]
    assert "CPU operators = 0 " in subprocess.check_output(command, text=True)
    assert edgekit.eval(bundle, photos).top1 == 100


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_an_absent_accelerator_is_an_error_that_lists_the_others(run, photos, tmp_path, target):
    bundle, photo = exported(run, tmp_path, target=target, precision="fp32"), photos / "test/red/0.jpg"
    assert edgekit.predict(bundle, photo, accelerator="cpu")[0].label == "red"
    for use in (edgekit.Predictor, edgekit.verify, edgekit.bench):
        with pytest.raises(edgekit.EdgekitError, match=r"no accelerator 'Abacus' here. It has: .*CPU"):
            use(bundle, accelerator="Abacus")


def test_a_converter_that_is_not_published_here_says_so(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    with pytest.raises(edgekit.EdgekitError, match=r"published only for .* and this is Windows"):
        TARGETS["litert"].check_installed()
