import shutil
import subprocess
import sys

import numpy as np
import pytest
from samples import COLOURS, write_photos
from scipy.stats import norm

import edgekit
from edgekit.exporting.assessment import _recentred
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.scoring.forecast import forecast
from edgekit.runtime.scoring.support import Scorer, Support, SupportSettings, unit

NEW = {"white": (250, 250, 250), "yellow": (240, 230, 30)}


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    root = tmp_path_factory.mktemp("new")
    write_photos(root / "train", 3, colours=NEW)
    write_photos(root / "test", 6, seed=1, colours=NEW)
    return root


def test_old_and_new_classes_both_keep_their_photos(bundle, photos, new, tmp_path):
    result = edgekit.enroll(bundle, new, out=tmp_path)
    assert (result.classes, result.enrolled) == (["blue", "green", "red", "white", "yellow"], {"white": 3, "yellow": 3})
    assert (edgekit.eval(tmp_path, photos).top1, edgekit.eval(tmp_path, new).top1) == (100, 100)
    assert edgekit.verify(tmp_path, data=new).passed
    assert "stored features" in (tmp_path / "README.md").read_text()


def test_a_look_alike_is_refused_with_the_remedy(bundle, photos, tmp_path):
    twin = write_photos(tmp_path / "twin", 5, seed=9, colours={"cherry": COLOURS["red"]})
    with pytest.raises(edgekit.EdgekitError, match=r"'cherry' would be taken for 'red'.*--from RUN"):
        edgekit.enroll(bundle, twin, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_forecast_names_the_class_that_loses():
    prototypes = np.array([[1, 0, 0], [0, 1, 0], [0.9, 0, 0.44]], np.float32)
    statistics = {"typical": np.array([[0.8, 0]]), "spread": np.zeros((1, 3)), "drift": np.array([0, 0, 0.04, 1])}
    support = Support(SupportSettings("cosine", 10, 0, 2), prototypes, np.array([9, 9, 5]), **statistics)
    free, held = (forecast(support, allowed_loss) for allowed_loss in (100, 1))
    # The lead is 10 * 0.8 * (0.898 - 1), with a deviation of 10 * 0.6 * 0.2.
    assert free.losses == pytest.approx([100 * norm.cdf(-0.813 / 1.2), 0], abs=0.2) and free.rivals[0] == 2
    assert free.handicaps[0] == 0 < held.handicaps[0] and 0.7 < held.losses.mean() <= 1


def test_the_archive_enrols_by_itself_and_replace_keeps_only_the_new(bundle, new, tmp_path):
    subprocess.run([sys.executable, bundle / "runtime.pyz", "enroll", new, "--out", tmp_path, "--replace"], check=True)
    assert (tmp_path / "labels.txt").read_text() == "white\nyellow\n"
    assert edgekit.eval(tmp_path, new).top1 == 100
    assert (tmp_path / "runtime.pyz").read_bytes() == (bundle / "runtime.pyz").read_bytes()


def test_photos_can_be_added_one_by_one_and_a_failure_changes_nothing(bundle, new, tmp_path):
    paths, (at_once, stepwise) = sorted((new / "train/white").iterdir()), (edgekit.Predictor(bundle) for _ in range(2))
    at_once.enroll("white", paths)
    for name, path in zip(("white", "White", "white"), paths, strict=True):
        stepwise.enroll(name, path)
    for name, photos, error in [
        ("x", ["absent.jpg"], "No such file"),
        ("x", [], "at least one readable"),
        ("Red", paths, "trained on"),
        ("a\nb", paths, "line break"),
    ]:
        with pytest.raises(edgekit.EdgekitError, match=error):
            stepwise.enroll(name, photos)
    stepwise.save(tmp_path)
    expected = at_once.predict_one(paths[0]).probabilities
    assert np.allclose(edgekit.Predictor(tmp_path).predict_one(paths[0]).probabilities, expected, atol=0.01)
    with pytest.raises(edgekit.EdgekitError, match="--force"):
        stepwise.save(tmp_path)


def test_a_bundle_can_be_enrolled_in_place_but_only_with_force(bundle_copy, new):
    with pytest.raises(edgekit.EdgekitError, match="--force"):
        edgekit.enroll(bundle_copy, new, out=bundle_copy)
    assert len(edgekit.enroll(bundle_copy, new, out=bundle_copy, force=True).classes) == 5
    assert edgekit.verify(bundle_copy).passed


def test_replace_refuses_to_leave_one_class(bundle, new, tmp_path):
    shutil.copytree(new / "train/white", tmp_path / "one/white")
    with pytest.raises(edgekit.EdgekitError, match="one class"):
        edgekit.enroll(bundle, tmp_path / "one", out=tmp_path / "out", replace=True)
    assert not (tmp_path / "out").exists()


def test_the_documented_formula():
    prototypes = np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
    scorer = Scorer(
        Support(
            SupportSettings("cosine", 10, 0.8, 2, pull=7.5, likeness=3.6, handicap=1.2), prototypes, np.array([9, 9, 2])
        )
    )
    probabilities = scorer.probabilities(Outputs(np.array([[0.75, 0.25]]), np.array([[4.0, 3.0]])))[0]
    logit = 10 * 0.96 + 0.8 / 2 - (10 - 7.5) * 0.8 - 3.6 * 0.8 - 1.2
    assert probabilities == pytest.approx(np.array([0.75, 0.25, np.exp(logit)]) / (1 + np.exp(logit)), abs=1e-5)


def test_a_shift_that_int8_gives_all_embeddings_is_taken_out():
    floats = unit(np.random.default_rng(0).normal(1, 1, (200, 16)))
    shifted = floats + 0.3 * np.eye(16)[0]
    support = Support(SupportSettings("cosine", 10, 0, 1), floats[:1], np.array([1]), floats.mean(0), np.zeros((1, 16)))
    drifts = [np.linalg.norm(own.whitened(shifted).mean(0)) for own in (support, _recentred(support, shifted, floats))]
    assert drifts[0] > 0.2 and drifts[1] < 1e-6
