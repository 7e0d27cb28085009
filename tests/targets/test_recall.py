import json

import numpy as np
import pytest
from samples import command
from scipy.special import expit

import edgekit
from edgekit.cli import printing
from edgekit.evaluation.class_figures import class_figures
from edgekit.evaluation.statistics import bounds95
from edgekit.evaluation.thresholds import RecallOutcome, threshold_for_recall
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.scoring.decision import TOP_CLASS, TopClass
from edgekit.tasks.evidence import Evidence


def test_a_class_is_answered_from_its_threshold():
    probabilities = np.array([[0.9, 0.06, 0.04], [0.97, 0.02, 0.01], [0.5, 0.1, 0.4]])
    assert TopClass({1: 0.05, 2: 0.1}).decide(probabilities).tolist() == [1, 0, 2]


def test_a_proven_threshold_holds_on_new_photos():
    random, truth, recalls = np.random.default_rng(0), np.arange(1200) < 200, []
    for _ in range(200):
        threshold = threshold_for_recall(expit(random.normal(np.where(truth, 0, -3))), truth, 95)
        recalls.append(np.mean(expit(random.normal(size=4000)) >= threshold))
    assert np.mean(np.array(recalls) >= 0.95) >= 0.92 and np.mean(recalls) < 0.985


def test_with_few_photos_the_threshold_lies_between_the_classes():
    truth = np.arange(17) < 2
    probabilities = expit(np.concatenate([[3, 1], np.linspace(-5, -4, 15)]))
    threshold = threshold_for_recall(probabilities, truth, 95)
    assert probabilities[2:].max() < threshold < expit(-1)
    outcome = RecallOutcome.measured("defect", 95, threshold, truth, probabilities >= threshold)
    assert (outcome.recall, outcome.false_alarms, outcome.proven, outcome.photos_needed) == (100, 0, False, 59)


def test_the_bundle_stores_its_thresholds_and_applies_them(wide_run, frames, tmp_path):
    result = edgekit.export(wide_run, target="onnx", precision="fp32", recall=["Defect=95%"], out=tmp_path / "bundle")
    assert "takes at least 59 validation photos" in printing.export(result)
    evaluated = edgekit.eval(result.bundle, frames)
    assert evaluated.per_class["defect"] == 100 and evaluated.per_class["ok"] >= 80
    manifest = json.loads((result.bundle / "manifest.json").read_text())
    assert manifest["thresholds"] == {"defect": result.recalls[0].threshold}
    (result.bundle / "manifest.json").write_text(json.dumps(manifest | {"thresholds": {"defect": 1e-12}}))
    assert edgekit.eval(result.bundle, frames).failed
    assert "FAILED" in command("eval", result.bundle, frames).stdout


@pytest.mark.parametrize(
    ("goal", "message"), [("defct=95", "Did you mean 'defect'"), ("defect=0.95", "percentage"), ("defect", "defect=95")]
)
def test_mistaken_goals(wide_run, goal, message, tmp_path):
    with pytest.raises(edgekit.EdgekitError, match=message):
        edgekit.export(wide_run, target="onnx", recall=goal, out=tmp_path / "bundle")


def test_a_precision_that_costs_a_rare_class_its_recall_is_refused():
    labels = (np.arange(1000) < 20).astype(int)
    exact = np.eye(2)[labels] * 0.2 + 0.4
    rounded = np.where(np.arange(1000)[:, None] < 4, exact[:, ::-1], exact)
    evidence = Evidence(None, np.arange(1000), labels, 1000, None, TOP_CLASS, None)
    comparison = evidence.compare(Outputs(rounded, None), Outputs(exact, None))
    assert comparison.drop < 0.5 and comparison.class_drop == 20
    assert not comparison.within(0.5) and comparison.within(2)


def test_always_giving_one_answer_is_a_failure():
    truth = [[0]] * 150 + [[1]] * 20
    figures = class_figures(["ok", "defect"], truth, [[0]] * 170)
    assert (figures.failed, figures.balanced_accuracy) == (True, 50)
    assert [(each.name, each.recall, each.precision) for each in figures.weakest] == [
        ("defect", 0, None),
        ("ok", 100, 88.24),
    ]
    assert not class_figures(["ok", "defect"], truth, [[0]] * 125 + [[1]] * 45).failed


def test_bounds_lie_around_wilsons_centre():
    assert bounds95(100 * 357 / 360, 360) == pytest.approx((97.6, 99.7), abs=0.05)
