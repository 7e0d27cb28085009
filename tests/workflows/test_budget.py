import pytest
from samples import QUICK

import edgekit
from edgekit.workflows import budget

SETTINGS = {key: value for key, value in QUICK.items() if key != "student.size"} | {"teacher.model": "none"}


@pytest.fixture
def timed_sizes(monkeypatch):
    """Replaces the clock: a model takes a hundredth of a millisecond for each pixel of its side."""
    sizes = []
    monkeypatch.setattr(budget, "race", lambda _, pixels, __: [sizes.append(pixels.shape[1]) or sizes[-1] / 100])
    monkeypatch.setattr(budget, "_MOST_THAT_INT8_GAINS", 1.2)
    return sizes


def test_times():
    assert [budget.milliseconds(time) for time in ("2ms", "0.5 S", "250us", 3)] == [2, 500, 0.25, 3]
    for wrong in ("fast", "0ms", "1,5ms", "-2"):
        with pytest.raises(edgekit.EdgekitError, match="--latency"):
            budget.milliseconds(wrong)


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
