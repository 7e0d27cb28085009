"""runtime.pyz, on a real Python 3.8 that has neither torch nor edgekit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import edgekit

PYTHON38 = Path(__file__).parents[2] / ".venv/py38/bin/python"


@pytest.fixture
def python38(bundle):
    if not PYTHON38.exists():
        pytest.skip("needs `make .venv/py38/installed`")
    return lambda *arguments: subprocess.run(
        [PYTHON38, "-I", *map(str, arguments)], cwd=bundle, capture_output=True, text=True, check=False
    )


def test_predict_gives_what_edgekit_gives(python38, bundle, photos):
    result = python38("runtime.pyz", "predict", photos / "test", "absent.jpg", "--json")
    *answers, failure = map(json.loads, result.stdout.splitlines())
    expected = [answer.to_json() for answer in edgekit.predict(bundle, photos / "test")]
    assert answers == [answer | {"confidence": pytest.approx(answer["confidence"], abs=1e-3)} for answer in expected]
    assert (result.returncode, failure["path"]) == (2, "absent.jpg")


def test_verify_and_bench(python38, bundle, photos):
    assert "passed all" in python38(bundle / "runtime.pyz", "verify", "--data", photos / "test").stdout
    lines = python38("runtime.pyz", "bench", bundle, "--seconds", 0.05, "--json").stdout.splitlines()
    assert [json.loads(line)["peak_memory_mb"] > 10 for line in lines] == [True, True]


def test_every_module_imports_and_the_predictor_works(python38, photos):
    code = f"""
import importlib.util, pkgutil, sys
assert sys.version_info[:2] == (3, 8) and not importlib.util.find_spec("torch")
sys.path.insert(0, "runtime.pyz")
from edgekit import Predictor, runtime
for module in pkgutil.walk_packages(runtime.__path__, "edgekit.runtime."):
    importlib.import_module(module.name)
print(Predictor(".").predict_one({str(photos / "test/red/0.jpg")!r}).label)
"""
    result = python38("-c", code)
    assert (result.stdout, result.stderr) == ("red\n", "")


def test_a_missing_library_gets_its_install_command(bundle):
    result = subprocess.run([sys.executable, "-IS", bundle / "runtime.pyz", "verify"], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "-m pip install numpy" in result.stderr
