import json
import re
import shutil
import subprocess
import sys
from itertools import product
from os.path import getsize

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

import edgekit
from edgekit.exporting.targets import TARGETS
from edgekit.runtime.engines.trt.session import find_tensorrt


@pytest.fixture(scope="module", params=list(product(TARGETS, ("fp32", "fp16", "int8"))), ids="-".join)
def exported(request, run, tmp_path_factory):
    target, precision = request.param
    return edgekit.export(run, target=target, precision=precision, out=tmp_path_factory.mktemp("exported"))


def test_the_bundle_answers_as_the_run_does(exported, run, photos):
    ours, theirs = (edgekit.predict(model, photos / "test") for model in (exported.bundle, run))
    assert [answer.label for answer in ours] == [answer.label for answer in theirs]
    tolerance = {"fp32": 1e-4, "fp16": 1e-2, "int8": 0.1}[exported.precision]
    assert np.allclose([a.probabilities for a in ours], [a.probabilities for a in theirs], atol=tolerance)
    if exported.verified_with:
        assert edgekit.verify(exported.bundle, data=photos / "test").passed
    else:  # a stand-in could only be compared with itself
        with pytest.raises(edgekit.EdgekitError, match=r"TensorRT|macOS"):
            edgekit.verify(exported.bundle)


def test_the_file_really_has_its_precision(exported):
    # Without OpenVINO's XML, which is large beside so small a model.
    weights = max(
        (p for p in exported.bundle.rglob("*") if p.match("model.[bot]*") or p.name == "weight.bin"), key=getsize
    )
    share = weights.stat().st_size / 1e6 / exported.candidates[0].size_mb
    int8_share = 1 if exported.target == "trt" else 0.3  # TensorRT rounds the weights as it builds
    assert share == pytest.approx({"fp32": 1, "fp16": 0.5, "int8": int8_share}[exported.precision], abs=0.08)


def test_the_readme_code_gives_what_predict_gives(exported, photos, tmp_path):
    folder = shutil.copytree(exported.bundle, tmp_path / "bundle")
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S).group(1)
    assert len([line for line in code.splitlines() if line]) <= 10
    shutil.copy(photos / "test/green/0.jpg", folder / "photo.jpg")
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, text=True, capture_output=True, check=False)
    if not exported.verified_with:  # runtime.pyz has no stand-ins
        assert "EngineUnavailable" in result.stderr
        return
    label, confidence = result.stdout.split()
    (expected,) = edgekit.predict(folder, folder / "photo.jpg")
    assert (label, float(confidence)) == (expected.label, pytest.approx(expected.confidence, abs=0.02))


def test_the_bundle_holds_no_local_path(exported, run):
    for file in filter(lambda path: path.is_file(), exported.bundle.rglob("*")):
        for private in (run.parent.name, "site-packages", "/tmp/"):
            assert private.encode() not in file.read_bytes(), file


def test_tensorrt_int8_is_symmetric_with_float_biases(run, tmp_path):
    edgekit.export(run, target="trt", precision="int8", out=tmp_path)
    model = onnx.load(tmp_path / "model.onnx")
    constants = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    producers = {name: node for node in model.graph.node for name in node.output}
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 16)]
    assert json.loads({entry.key: entry.value for entry in model.metadata_props}["labels"]) == ["blue", "green", "red"]
    for node in model.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            zero_point = constants[node.input[2]]
            assert zero_point.dtype == np.int8 and not zero_point.any()
        if node.op_type == "Conv":
            assert [producers[name].op_type for name in node.input[:2]] == ["DequantizeLinear"] * 2
            assert constants[node.input[2]].dtype == np.float32


def test_a_trt_export_without_tensorrt_says_so(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    find_tensorrt.cache_clear()
    assert edgekit.export(run, target="trt", out=tmp_path).verified_with is None
    readme = (tmp_path / "README.md").read_text("utf-8")
    assert "trtexec --onnx" in readme and "again with `--plain`" in readme


def test_field_photos_calibrate(run, photos, tmp_path):
    result = edgekit.export(run, target="onnx", precision="int8", calibration=photos / "test", out=tmp_path / "field")
    own = edgekit.export(run, target="onnx", precision="int8", out=tmp_path / "own")
    assert result.val_top1 == 100
    assert (result.bundle / "model.onnx").read_bytes() != (own.bundle / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "onxx"}, "Did you mean 'onnx'"),
        ({"target": "onnx", "precision": "int4"}, "no precision"),
        ({"target": "trt", "profile": "cpu"}, "not for TensorRT"),
        ({"target": "litert", "profile": "cpu"}, "not for LiteRT"),
        ({"target": "coreml", "profile": "arm"}, "not for Core ML"),
        ({"target": "onnx", "app": "android"}, "goes with --target litert"),
        ({}, "Say what will run"),
        ({"target": "onnx", "max_drop": -1}, "--max-drop"),
        ({"target": "onnx", "calibration": "absent"}, "no folder absent"),
    ],
)
def test_mistakes_leave_nothing_behind(run, tmp_path, options, message):
    with pytest.raises(edgekit.EdgekitError, match=message):
        edgekit.export(run, out=tmp_path / "bundle", **options)
    assert not (tmp_path / "bundle").exists()
