import json
import re
from itertools import cycle

import numpy as np
import pytest

import edgekit
from edgekit.exporting import precision
from edgekit.exporting.quantize import finetuning
from edgekit.runtime import engines
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Scorer, Support, SupportSettings
from edgekit.tasks.evidence import Comparison, Evidence
from edgekit.tasks.fewshot.evidence import EpisodeEvidence


def compare(reference, changed, photos=100):
    """Photos of one class, whose first `changed` answers are flipped."""
    evidence = Evidence(None, np.arange(photos), np.zeros(photos, int), photos, None, TOP_CLASS, None)
    expected = np.tile(reference, (photos, 1))
    actual = np.concatenate([expected[:changed, ::-1], expected[changed:]])
    return evidence.compare(Outputs(actual, None), Outputs(expected, None))


def test_a_flip_costs_the_gap_in_probability():
    close = compare([0.52, 0.48], 3)
    assert (close.drop, close.agreement, close.val_top1, close.within(0.5)) == (0.12, 97, 97, True)
    assert not compare([0.9, 0.1], 3).within(0.5)


def test_two_changed_photos_can_reject_and_few_photos_prove_nothing():
    quarter = compare([1.0, 0.0], 2, photos=8)
    assert quarter.drop == 25 and not quarter.within(0.5)
    few, many = (compare([1.0, 0.0], 0, photos) for photos in (20, 500))
    assert few.within(0.5) and not few.is_conclusive(0.5) and many.is_conclusive(0.5)


def test_export_says_when_its_evidence_is_thin(run, tmp_path, capsys):
    chosen = edgekit.export(run, target="onnx", precision="fp16", out=tmp_path).candidates[-1]
    assert not chosen.conclusive and "too few to prove" in capsys.readouterr().err


def test_labels_overrule_a_kind_estimate():
    assert compare([0.501, 0.499], 30).drop == 30


def test_a_few_shot_model_is_also_judged_with_prototypes_of_one_photo():
    labels, random = np.arange(60) % 3, np.random.default_rng(0)
    scorer = Scorer(Support(SupportSettings("cosine", 10, 0, 0), np.eye(3), np.full(3, 5)))
    evidence, exact = EpisodeEvidence(None, np.arange(60), labels, 60, scorer, TOP_CLASS, None), np.eye(3)[labels]
    same, noisy = Outputs(exact, exact), Outputs(exact, exact + random.normal(0, 0.3, exact.shape))
    assert evidence.compare(same, same).drop == 0
    assert evidence.compare(noisy, same).changed_photos == 0 and 1 < evidence.compare(noisy, same).drop < 30


@pytest.fixture
def int8_takes(monkeypatch):
    """Replaces the clock: the float model takes 1 ms."""
    return lambda ms: monkeypatch.setattr(precision, "race", lambda runners, *_: [1.0, ms][: len(runners)])


@pytest.fixture
def drops(monkeypatch):
    """Makes the candidates after the float one lose the given points."""
    monkeypatch.setattr(finetuning, "_STEPS", 2)

    def script(*points):
        values = cycle([0, *points])
        monkeypatch.setattr(Evidence, "compare", lambda *_: Comparison(90, 1, 90, next(values), 0.1, 10))

    return script


@pytest.mark.parametrize(
    ("profile", "int8_ms", "shipped"),
    [("cpu", 0.5, "int8"), ("cpu", 1.0, "fp32"), ("android", 9, "int8"), ("ios", 0.1, "fp16")],
)
def test_timing_decides_only_on_the_profiles_own_hardware(run, tmp_path, int8_takes, profile, int8_ms, shipped):
    int8_takes(int8_ms)
    result = edgekit.export(run, target="onnx", profile=profile, out=tmp_path)
    assert result.precision == shipped
    kept = json.loads((tmp_path / "manifest.json").read_text())["candidates"]
    assert [entry["precision"] for entry in kept if entry["outcome"] == "chosen"] == [shipped]


@pytest.mark.parametrize(("int8_ms", "views_each"), [(0.5, 2), (1.0, 1)])
def test_augmented_copies_are_run_only_if_int8_could_ship(run, tmp_path, int8_takes, monkeypatch, int8_ms, views_each):
    seen, real = set(), Evidence.compare

    def noting(evidence, outputs, reference):
        seen.update(len(each.probabilities) / len(set(evidence.photo)) for each in (outputs, reference))
        return real(evidence, outputs, reference)

    int8_takes(int8_ms)
    monkeypatch.setattr(Evidence, "compare", noting)
    edgekit.export(run, target="onnx", out=tmp_path)
    assert seen == {views_each}


def test_the_ladder_stops_at_the_first_rung_within_the_limit(run, tmp_path, drops):
    drops(2, 0.4)
    result = edgekit.export(run, target="onnx", precision="int8", out=tmp_path)
    assert [candidate.accuracy.drop for candidate in result.candidates] == [0, 2, 0.4]
    assert "layers in float" in result.candidates[-1].method


@pytest.mark.parametrize(("next_drop", "shipped_drop"), [(0.1, 0.1), (0.49, 0.45), (2, 0.45)])
def test_a_close_call_gets_one_more_rung(run, tmp_path, drops, next_drop, shipped_drop):
    drops(0.45, next_drop)
    candidates = edgekit.export(run, target="onnx", precision="int8", out=tmp_path).candidates
    assert [candidate.accuracy.drop for candidate in candidates] == [0, 0.45, next_drop]
    assert [candidate.accuracy.drop for candidate in candidates if candidate.outcome == "chosen"] == [shipped_drop]


def test_a_forced_precision_that_misses_names_a_limit_that_works(run, tmp_path, drops, int8_takes):
    drops(3, 1.23, 2, 2, 2, 2)
    with pytest.raises(edgekit.EdgekitError, match=r"--max-drop 1\.3") as refusal:
        edgekit.export(run, target="onnx", precision="int8", out=tmp_path / "bundle")
    assert refusal.value.candidates[-1].method.startswith("fine-tuned")
    assert not (tmp_path / "bundle").exists()
    drops(3, 1.23)
    limit = float(re.search(r"--max-drop ([\d.]+\d)", str(refusal.value)).group(1))
    assert (
        edgekit.export(run, target="onnx", precision="int8", max_drop=limit, out=tmp_path / "bundle").precision
        == "int8"
    )
    drops(*[3] * 6)
    int8_takes(0.1)
    assert edgekit.export(run, target="onnx", out=tmp_path / "auto").precision == "fp32"


def test_fp16_is_refused_where_values_would_overflow(run, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "SAFE_PEAK", 100)  # the pixels themselves reach further
    assert edgekit.export(run, target="trt", out=tmp_path / "auto").precision == "fp32"
    with pytest.raises(edgekit.EdgekitError, match="FP16's limit"):
        edgekit.export(run, target="trt", precision="fp16", out=tmp_path / "forced")


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_eight_bit_weights_stay_right_on_x86_without_vnni(run, photos, tmp_path, monkeypatch, target):
    (tmp_path / "mine.yaml").write_text("weight_bits: 8\nrange_estimator: minmax\nsamples: 20\n")
    monkeypatch.setattr(engines, "hardware_kind", lambda: "x86")
    result = edgekit.export(run, target=target, precision="int8", profile=tmp_path / "mine.yaml", out=tmp_path / "b")
    measured = edgekit.eval(result.bundle, photos)
    assert (result.profile, measured.top1) == ("mine", 100)
    assert "VNNI" in measured.stands_in_for
