import json
import os
import subprocess
import sys

import pytest
from samples import QUICK, TINY, command

import edgekit
from edgekit.runs.reading import Run


def imported_by(*arguments):
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edgekit", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in trace.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    assert not {"numpy", "torch", "pydantic", "rich", "PIL"} & imported_by("--help")


def test_predict_on_a_bundle_never_imports_torch(bundle, photos):
    modules = imported_by("predict", bundle, photos / "test")
    assert "onnxruntime.capi" in modules
    assert "torch" not in modules


def test_telemetry_is_off():
    code = "import edgekit, os; print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['OPENVINO_TELEMETRY_OPTOUT'])"
    clean = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=clean, text=True).split() == ["1", "1"]


def test_distill_then_export_work_as_typed(photos, tmp_path):
    (tmp_path / "data").symlink_to(photos)
    distilled = command("distill", *(f"--set={key}={value}" for key, value in TINY.items()), "--json", cwd=tmp_path)
    assert json.loads(distilled.stdout)["run"] == "runs/data"
    assert distilled.stderr.endswith("Next: edgekit export runs/data --target onnx\n")
    exported = command("export", "--target", "trt", cwd=tmp_path)
    assert "Exporting runs/data" in exported.stderr
    assert "Wrote bundles/data-trt (fp16" in exported.stdout
    if "Verified with TensorRT" not in exported.stdout:
        assert "Standing in for TensorRT" in exported.stdout
        assert exported.stderr.endswith("Next: edgekit verify bundles/data-trt --device ssh://USER@JETSON\n")


def test_predict_gives_the_same_answers_in_the_same_order_on_any_number_of_threads(bundle, photos):
    one, three = ([(p.path, p.label, p.unknown) for p in edgekit.predict(bundle, photos, threads=n)] for n in (1, 3))
    assert one == three
    assert len(one) == 111


def test_predict_answers_the_good_photos_beside_a_bad_one(bundle, photos, tmp_path):
    (tmp_path / "link").symlink_to(photos / "test/red")
    (tmp_path / "bad.jpg").touch()
    result = command("predict", bundle, "bad.jpg", "./link", "--json", cwd=tmp_path)
    bad, *good = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, bad.keys()) == (2, {"path", "error"})
    assert [(line["path"], line["label"]) for line in good] == [(f"./link/{i}.jpg", "red") for i in range(7)]
    assert good[0].keys() == {"path", "label", "confidence", "unknown"}


def test_eval_bench_and_verify(bundle, photos):
    assert json.loads(command("eval", bundle, photos, "--json").stdout).items() >= {"top1": 100, "count": 21}.items()
    assert "figure is too high" in command("eval", bundle, photos / "train").stdout
    lines = command("bench", bundle, bundle, "--batch", 3, "--seconds", 0.1, "--json").stdout.splitlines()
    timed = json.loads(lines[1])
    assert 0 < timed["p50_ms"] <= timed["p90_ms"] <= timed["p99_ms"]
    assert (timed["precision"], timed["batch"], timed["photo"]) == ("fp32", 3, "1920x1080 JPEG")
    assert "Photo to label" in command("bench", bundle, "--seconds", 0.1).stdout
    assert "passed all" in command("verify", bundle).stdout


def test_doctor_and_recipes():
    assert "No problems found" in command("doctor").stdout
    assert "jetson" in command("recipes").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["distill"], "no folder data"),
        (["export", "--target", "onnx"], "no finished run"),
        (["predict", "absent", "a.jpg"], "absent is not a bundle"),
        (["distill", "--set", "oops"], "KEY=VALUE"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, arguments, message):
    result = command(*arguments, cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_demo_does_the_whole_job(tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.data.pictograms._UNLABELLED", 24)
    result = edgekit.demo(tmp_path, overrides=QUICK)
    assert (result.distill.train_count, result.distill.unlabeled_count) == (60, 24)
    assert result.eval.count == result.alone.count == 360
    assert Run(tmp_path / "run-alone").document.metrics.teacher is None
    assert result.verify.passed
