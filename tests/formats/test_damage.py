import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit

ODD = st.sampled_from([None, True, -1, 0, 7, 10**12, 1e999, "", "../x", "/etc/passwd", "a\0", [], [None], {}, {"a": 1}])
READ = (
    "format",
    "target",
    "classes",
    "preprocessing",
    "unknown",
    "support",
    "files",
    "model_files",
    "head_files",
    "app",
)


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path, *(place for key, part in inner for place in places(part, (*path, key)))]


@pytest.fixture(scope="module")
def copy(bundle, tmp_path_factory):
    return shutil.copytree(bundle, tmp_path_factory.mktemp("damaged") / "bundle")


@settings(max_examples=300)
@given(st.data(), ODD)
def test_any_change_to_a_manifest_is_harmless_or_refused_with_a_message(bundle, copy, photos, data, odd):
    owner = manifest = json.loads((bundle / "manifest.json").read_text())
    *above, key = data.draw(st.sampled_from([place for place in places(manifest) if place and place[0] in READ]))
    for step in above:
        owner = owner[step]
    owner[key] = odd
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with suppress(edgekit.EdgekitError):
        assert edgekit.Predictor(copy).predict_one(photos / "test/red/0.jpg").label == "red"


def test_a_link_out_of_the_bundle_is_refused(bundle, bundle_copy):
    (bundle_copy / "model.onnx").unlink()
    (bundle_copy / "model.onnx").symlink_to(bundle / "model.onnx")
    with pytest.raises(edgekit.EdgekitError, match="links to a file outside"):
        edgekit.Predictor(bundle_copy)


@pytest.mark.parametrize("name", ["run.json", "student.safetensors", "photos.safetensors", "support.npz"])
def test_a_damaged_run_is_refused_by_name(run, tmp_path, name):
    file = shutil.copytree(run, tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(edgekit.EdgekitError, match=name):
        edgekit.export(file.parent, target="onnx", precision="fp32", out=tmp_path / "bundle")


def test_a_newer_run_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(edgekit.EdgekitError, match=r"run\.json has format 99.*Upgrade"):
        edgekit.predict(tmp_path, "a.jpg")
