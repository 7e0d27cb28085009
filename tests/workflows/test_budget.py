from types import SimpleNamespace

import pytest
import torch
from samples import QUICK

import edgekit
from edgekit.settings.recipe import load_recipe
from edgekit.workflows.budgets import latency, trials
from edgekit.workflows.budgets.choice import budgeted_settings
from edgekit.workflows.budgets.students import LARGE, MEDIUM, TRANSFORMER, Student

SETTINGS = {key: value for key, value in QUICK.items() if key != "student.size"} | {"teacher.model": "none"}


@pytest.fixture
def timed_sizes(monkeypatch):
    """Replaces the clock: a model takes a hundredth of a millisecond for each pixel of its side."""
    sizes = []
    monkeypatch.setattr(latency, "race", lambda _, pixels, __: [sizes.append(pixels.shape[1]) or sizes[-1] / 100])
    monkeypatch.setattr(latency, "_MOST_THAT_INT8_GAINS", 1.2)
    return sizes


def test_times():
    assert [latency.milliseconds(time) for time in ("2ms", "0.5 S", "250us", 3)] == [2, 500, 0.25, 3]
    for wrong in ("fast", "0ms", "1,5ms", "-2"):
        with pytest.raises(edgekit.EdgekitError, match="--latency"):
            latency.milliseconds(wrong)


def test_the_largest_that_fits_is_trained_and_export_warns_if_it_is_slower(
    photos, tmp_path, timed_sizes, monkeypatch, capsys
):
    result = edgekit.distill(photos, out=tmp_path / "run", overrides=SETTINGS, latency="1.2ms", target="onnx", epochs=1)
    assert (result.student, result.size) == ("test_resnet", 96)
    assert timed_sizes == [64, 224, 192, 160, 144, 128, 96]
    monkeypatch.setattr("edgekit.exporting.precision.race", lambda *_: [5.0])
    edgekit.export(result.run, target="onnx", precision="fp32", out=tmp_path / "bundle")
    assert "over the 1.2 ms" in capsys.readouterr().err


def test_if_none_fits_only_the_fastest_is_timed(photos, tmp_path, timed_sizes):
    with pytest.raises(edgekit.EdgekitError, match=r"mobilenetv3_small.* at 64 px, takes 0.64 ms.*--latency 0.89ms"):
        edgekit.distill(photos, out=tmp_path / "run", latency="0.1ms", target="openvino")
    assert timed_sizes == [64, 64] and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latency": "2ms"}, "needs both"),
        ({"target": "onnx"}, "needs both"),
        ({"latency": 2, "target": "coreml"}, "say nothing"),
    ],
)
def test_mistakes(photos, tmp_path, options, message):
    with pytest.raises(edgekit.EdgekitError, match=message):
        edgekit.distill(photos, out=tmp_path / "run", overrides=SETTINGS, **options)


@pytest.fixture
def students(monkeypatch):
    """Stands in for pretrained models: a photo takes 10 ms, or 2 ms in a CNN, and only those listed see colours."""
    seeing = {TRANSFORMER, LARGE, MEDIUM}

    def built(_, student):
        def features(images):
            return images.float().mean((2, 3)) if student.model in seeing else torch.rand(len(images), 3)

        features.seconds = 0.01 if student.model == TRANSFORMER else 0.002
        return SimpleNamespace(features=features, name=student.model)

    torch.manual_seed(0)
    monkeypatch.setattr(trials.Trials, "_built", built)
    monkeypatch.setattr(trials, "monotonic", lambda: 0)
    monkeypatch.setattr(trials, "seconds_per_photo", lambda features, *_: features.seconds)
    monkeypatch.setattr(trials, "tunes_last_blocks", lambda model, _: model.name == TRANSFORMER)
    return seeing


def chosen_for(seconds, photos, folder, changes=None, is_named=False):
    recipe = load_recipe(overrides={"train.minutes": seconds / 60})
    keys = budgeted_settings(photos, recipe, changes or {}, folder, deadline=seconds, is_named=is_named)
    return Student(keys["student.model"], keys["student.size"]) if keys else None


def test_the_time_chooses_the_best_student_that_it_allows(photos, tmp_path, students):
    chosen = [chosen_for(seconds, photos, tmp_path) for seconds in (60, 2, 0.1)]
    assert chosen == [(TRANSFORMER, 154), (TRANSFORMER, 112), (MEDIUM, 144)]
    assert chosen_for(60, photos, tmp_path, is_named=True) is None
    assert chosen_for(60, photos, tmp_path, {"student.size": 160}) is None


def test_a_probe_on_the_photos_overrules_the_list_and_a_resumed_run_keeps_its_choice(photos, tmp_path, students):
    students.remove(TRANSFORMER)
    assert chosen_for(60, photos, tmp_path) == (LARGE, 224)
    students.add(TRANSFORMER)
    assert chosen_for(60, photos, tmp_path) == (LARGE, 224)
