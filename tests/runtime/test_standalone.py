"""runtime.pyz, on older Pythons that have neither torch nor edgekit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from samples import QUICK, write_photos

import edgekit

ENVIRONMENTS = Path(__file__).parents[2] / ".venv"


@pytest.fixture(scope="module")
def bundle(photos, tmp_path_factory):
    """Padded, as Pillow's versions round that differently, and in an opset that old engines read."""
    folder = tmp_path_factory.mktemp("standalone")
    (folder / "old.yaml").write_text("opset: 14")
    run = edgekit.distill(photos, out=folder / "run", teacher="none", overrides=QUICK | {"data.fit": "pad"}).run
    return edgekit.export(run, target="onnx", precision="fp32", profile=folder / "old.yaml", out=folder / "out").bundle


@pytest.fixture(params=["py38", "jetpack5", "jetpack6"])
def old_python(request, bundle):
    if not (python := ENVIRONMENTS / request.param / "bin/python").exists():
        pytest.skip(f"needs `make .venv/{request.param}/installed`")
    return lambda *arguments: subprocess.run(
        [python, "-I", *map(str, arguments)], cwd=bundle, capture_output=True, text=True, check=False
    )


def test_enrolment(old_python, tmp_path):
    new = write_photos(tmp_path / "new", 4, colours={"white": (250, 250, 250)})
    assert "expected to lose" in old_python("runtime.pyz", "enroll", new, "--out", tmp_path / "out").stdout
    assert edgekit.eval(tmp_path / "out", new).top1 == 100


def test_predict_gives_what_edgekit_gives(old_python, bundle, photos):
    result = old_python("runtime.pyz", "predict", photos / "test", "absent.jpg", "--json")
    *answers, failure = map(json.loads, result.stdout.splitlines())
    expected = [answer.to_json() for answer in edgekit.predict(bundle, photos / "test")]
    assert answers == [answer | {"confidence": pytest.approx(answer["confidence"], abs=1e-3)} for answer in expected]
    assert (result.returncode, failure["path"]) == (2, "absent.jpg")


def test_verify_and_bench(old_python, bundle, photos):
    assert "passed all" in old_python(bundle / "runtime.pyz", "verify", "--data", photos / "test").stdout
    lines = old_python("runtime.pyz", "bench", bundle, "--seconds", 0.05, "--json").stdout.splitlines()
    assert [json.loads(line)["peak_memory_mb"] > 10 for line in lines] == [True, True]


def test_every_module_imports_and_the_predictor_works(old_python, photos):
    code = f"""
import importlib.util, pkgutil, sys
assert sys.version_info < (3, 11) and not importlib.util.find_spec("torch")
sys.path.insert(0, "runtime.pyz")
from edgekit import Predictor, runtime
for module in pkgutil.walk_packages(runtime.__path__, "edgekit.runtime."):
    importlib.import_module(module.name)
print(Predictor(".").predict_one({str(photos / "test/red/0.jpg")!r}).label)
"""
    result = old_python("-c", code)
    assert (result.stdout, result.stderr) == ("red\n", "")


def test_a_missing_library_gets_its_install_command(bundle):
    result = subprocess.run([sys.executable, "-IS", bundle / "runtime.pyz", "verify"], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "-m pip install numpy" in result.stderr
