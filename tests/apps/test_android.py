import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit.runtime.inputs.photos import prepare

HERE = Path(__file__).parent
SOURCES = Path(edgekit.__file__).parent / "exporting/apps/android/src/main/kotlin"
JSON_JAR = Path("/usr/share/java/com.android.json.jar")  # Debian's libandroid-json-java

pytestmark = pytest.mark.skipif(
    not (shutil.which("kotlinc") and JSON_JAR.exists()), reason="needs kotlinc and org.json"
)


@pytest.fixture(scope="module")
def jar(tmp_path_factory):
    out = tmp_path_factory.mktemp("kotlin") / "harness.jar"
    quick = "-J-XX:TieredStopAtLevel=1"
    subprocess.run(["kotlinc", quick, SOURCES, HERE, "-cp", JSON_JAR, "-include-runtime", "-d", out], check=True)
    return out


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    return edgekit.export(run, app="android", precision="fp32", out=tmp_path_factory.mktemp("android")).bundle


@pytest.mark.parametrize("kind", ["trained", "enrolled", "replaced", "protonet", "wide", "multilabel"])
def test_kotlin_gives_pythons_pixels_and_ranking(kind, jar, trained, protonet, odd_classes, queries, tmp_path, request):
    bundle = trained if kind == "trained" else tmp_path / "bundle"
    if kind == "protonet":
        edgekit.export(protonet, app="android", precision="fp32", out=bundle)
    elif kind in ("wide", "multilabel"):
        recall = {"defect": 95} if kind == "wide" else None
        edgekit.export(
            request.getfixturevalue(f"{kind}_run"), app="android", precision="fp32", recall=recall, out=bundle
        )
    elif kind != "trained":
        edgekit.enroll(trained, odd_classes, out=bundle, replace=kind == "replaced")
    assert (bundle / "android/build.gradle.kts").exists()
    predictor, cases = edgekit.Predictor(bundle), []
    preprocessing, encoder = predictor.model.preprocessing, predictor.model.open_encoder()
    for orientation, file in [*queries.items(), (1, bundle / "reference/square.png")]:
        outputs = encoder.run(prepare(file, preprocessing)[None])._asdict()
        cases.append({"file": str(file), "orientation": orientation} | {k: v[0].tolist() for k, v in outputs.items()})
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    arguments = "edgekit.HarnessKt", bundle / "android/src/main/assets/edgekit", tmp_path / "cases.json"
    lines = subprocess.check_output(["java", "-cp", f"{jar}:{JSON_JAR}", *arguments]).splitlines()
    fits = {
        "pixels": preprocessing,
        "padded": replace(preprocessing, fit="pad"),
        "cropped": replace(preprocessing, fit="crop", margin=0.1),
    }
    for case, result in zip(cases, map(json.loads, lines), strict=True):
        expected = predictor.predict_one(case["file"])
        for key, how in fits.items():
            assert np.abs(prepare(case["file"], how).ravel() - np.array(result[key])).max() <= 1
        assert (result["names"][0], result["unknown"]) == (expected.label, expected.unknown)
        assert result["chosen"] == ([expected.label] if expected.labels is None else expected.labels)
        by_name = dict(zip(predictor.classes, expected.probabilities, strict=True))
        assert result["confidences"] == pytest.approx([by_name[name] for name in result["names"]], abs=1e-3)
        assert result["passed"] == (case is cases[-1])
