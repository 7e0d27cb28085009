from dataclasses import replace

import numpy as np
import pytest
from samples import TINY, write_photos

import edgekit
from edgekit.evaluation.open_set import threshold_for
from edgekit.evaluation.statistics import calibration_error
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.scoring.support import Scorer, Support, SupportSettings
from edgekit.runtime.scoring.unknown import Familiarity, UnknownRule

FOREIGN = {"white": (250, 250, 250), "black": (5, 5, 5)}


def flagged(model, folder):
    return np.mean([answer.unknown for answer in edgekit.predict(model, folder)])


def test_the_documented_formula():
    prototypes, centre = np.array([[1, 0], [0, 1.0]]), np.array([0, 0.2])
    scorer = Scorer(
        Support(SupportSettings("cosine", 10, 0.8, 1), prototypes, np.array([9, 2]), centre, np.zeros((1, 2)))
    )
    rule = UnknownRule(0.5, Familiarity([2, 5, -3], threshold=4, enrolled_threshold=0.3, allowance=0.1))
    outputs = Outputs(np.array([[0.9, 0.1], [0.4, 0.6]]), np.array([[4.0, 3.0]] * 2))
    z = np.array([0.8, 0.4]) / np.hypot(0.8, 0.4)
    assert rule.margins(outputs, scorer) == pytest.approx([2 * 0.9 + 5 * z[0] - 3 * 0.6 - 4, z[1] - (0.3 - 0.1 / 2)])
    scorer = Scorer(replace(scorer.support, settings=SupportSettings("cosine", 10, 0.8, 2)))
    margin = UnknownRule(0.5, Familiarity([0, 0, 0, 2, -3], 1, 0, 0)).margins(outputs, scorer)[0]
    assert margin == pytest.approx(2 * np.log(9) / 2 - 3 * np.log(np.hypot(0.8, 0.4)) - 1, abs=1e-4)
    assert UnknownRule(0.7).margins(outputs, None) == pytest.approx([0.2, -0.1])


def test_thresholds_and_calibration_error():
    assert threshold_for(np.arange(1, 100) / 100, 5) == 0.05
    assert threshold_for(np.array([0.9, 0.9]), 5) < 0.85
    assert calibration_error(np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 1, 0, 0])) == 30


def test_foreign_things_are_flagged_until_they_are_enrolled(tmp_path):
    photos = write_photos(tmp_path / "photos/train", 30).parent
    for seed, split in enumerate(("val", "test"), 1):  # a threshold for 5% needs more photos than other tests have
        write_photos(photos / split, 40, seed)
    run = edgekit.distill(photos, out=tmp_path / "run", overrides=TINY).run
    bundle = edgekit.export(run, target="onnx", precision="fp32", out=tmp_path / "bundle").bundle
    foreign = write_photos(tmp_path / "test", 10, seed=1, colours=FOREIGN)
    for model in (run, bundle):
        assert flagged(model, foreign) >= 0.9
        assert edgekit.eval(model, photos).unknown <= 15
    examples = write_photos(tmp_path / "examples", 5, colours=FOREIGN)
    for replaces in (False, True):
        assert not flagged(
            edgekit.enroll(bundle, examples, out=tmp_path / str(replaces), replace=replaces).bundle, foreign
        )


def test_the_rate_can_be_set(run, photos, tmp_path):
    def exported(rate):
        return edgekit.export(run, target="onnx", precision="fp32", unknown_rate=rate, out=tmp_path / str(rate)).bundle

    assert flagged(exported(0), write_photos(tmp_path / "foreign", 3, colours=FOREIGN)) == 0
    assert 25 < edgekit.eval(exported(50), photos).unknown < 80
    with pytest.raises(edgekit.EdgekitError, match="--unknown-rate"):
        exported(95)
