"""Runs and bundles as earlier releases wrote them. docs/reference/formats.md says how the archives were made."""

import json
import tarfile
from pathlib import Path

import pytest
from PIL import Image, ImageDraw
from samples import write_photos

import edgekit
from edgekit.settings.recipe import load_recipe
from edgekit.workflows.opening import open_model

# What the last release answered for `discs()`: the label, the confidence, and the margin for `unknown`.
ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def discs():
    for colour in [(220, 40, 40), (130, 125, 50), *((230, green, 35) for green in range(110, 231, 20))]:
        image = Image.new("RGB", (50, 40), (125, 125, 125))
        ImageDraw.Draw(image).ellipse((10, 5, 40, 35), colour)
        yield image


@pytest.fixture(params=["format-1", "format-2"])
def stored(request, tmp_path):
    return unpacked(request.param, tmp_path)


@pytest.mark.parametrize("name", ANSWERS)
def test_they_give_the_answers_that_they_always_gave(name, tmp_path):
    archive, folder = name.split("/")
    answers = edgekit.Predictor(open_model(unpacked(archive, tmp_path) / folder)).predict(discs())
    for answer, expected in zip(answers, ANSWERS[name], strict=True):
        assert [answer.label, answer.confidence, answer.margin] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("name", "top1"), [("format-1", 100), ("format-2", 76.19)])
def test_they_verify_and_export_and_score_as_their_release_did(name, top1, photos, tmp_path):
    stored = unpacked(name, tmp_path)
    assert edgekit.verify(stored / "bundle").passed
    again = edgekit.export(stored / "run", target="onnx", precision="fp32", out=stored / "again").bundle
    for model in (stored / "run", stored / "bundle", again):
        assert edgekit.eval(model, photos).top1 == top1


def test_they_enrol(stored):
    new = write_photos(stored / "new", 3, colours={"yellow": (240, 230, 30), "cyan": (30, 230, 240)})
    assert (
        edgekit.eval(edgekit.enroll(stored / "bundle", new, out=stored / "only", replace=True).bundle, new).top1 == 100
    )
    again = edgekit.export(stored / "run", target="onnx", precision="fp32", out=stored / "again").bundle
    assert len(edgekit.enroll(again, new, out=stored / "more").classes) == 5


def test_format_1_has_no_prototypes_to_enrol_beside(tmp_path, odd_classes):
    with pytest.raises(edgekit.EdgekitError, match="Export its run again"):
        edgekit.enroll(unpacked("format-1", tmp_path) / "bundle", odd_classes, out=tmp_path / "more")


def test_format_2_keeps_its_report_and_its_few_shot_models(tmp_path):
    stored = unpacked("format-2", tmp_path)
    edgekit.export(stored / "run", target="openvino", precision="fp32", out=stored / "again")
    page = (stored / "run/report.html").read_text("utf-8")
    assert "onnx fp32" in page and "openvino fp32" in page
    again = edgekit.export(stored / "few-shot-run", target="onnx", precision="fp32", out=stored / "more").bundle
    labels = [answer.label for answer in edgekit.Predictor(again).predict(discs())]
    assert labels == [label for label, _, _ in ANSWERS["format-2/few-shot-bundle"]]
    assert edgekit.verify(stored / "few-shot-bundle").passed and edgekit.verify(stored / "enrolled").passed


@pytest.mark.parametrize("name", [name for name in ANSWERS if name.endswith("run")])
def test_their_recipes_still_load(name, tmp_path):
    archive, folder = name.split("/")
    assert load_recipe(unpacked(archive, tmp_path) / folder / "recipe.yaml").student.size == 32
