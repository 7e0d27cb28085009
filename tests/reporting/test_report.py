import json
import shlex
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from samples import QUICK, TINY, TINY_EPISODES, command, write_photos

import edgekit
from edgekit.evaluation.grad_cam import classifier_heat
from edgekit.evaluation.metrics import Validation
from edgekit.models.backbones import RANDOM, Source
from edgekit.models.classifier import Classifier
from edgekit.runs import importing
from edgekit.tasks.classification.task import Classification

ODD = '<img src=x onerror="alert(1)"> $x^$ 麻雀'


def opened(page, run):
    """The page's text. Nothing may be fetched, fail to show, or run."""
    requests = []
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or requests.append(request.url))
    page.goto((run / "report.html").resolve().as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && !image.onerror)")
    assert not requests and page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page.inner_text("body")


def test_the_report_follows_distill_export_eval_and_bench(page, photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    for split in ("train", "test"):
        (data / split / "red").rename(data / split / ODD)
    write_photos(data / "val", 4, seed=7, colours={"blue": (40, 60, 220), ODD: (220, 40, 40)})
    (data / "train/green/5.jpg").rename(data / "train/blue/misfiled.jpg")
    (data / "train/green/6.jpg").rename(data / "val/blue/misfiled.jpg")
    run = edgekit.distill(data, out=tmp_path / "run", overrides=TINY | {"report": True, "train.tensorboard": True}).run
    text = opened(page, run)
    for expected in (
        "To get a file to ship",
        ODD,
        "looks like green\ntrain/blue/misfiled.jpg",
        "taken for green\nval/blue/misfiled.jpg",
    ):
        assert expected in text
    assert page.locator(".heat th").all_text_contents()[-3:] == ["Photo", "Teacher", "Student"]

    exported = edgekit.export(run, target="onnx", precision="int8", out=tmp_path / "bundle")
    assert f"ship {exported.bundle}" in opened(page, run) and "share of the error" in opened(page, run)
    (timed,) = edgekit.bench(shutil.copytree(exported.bundle, tmp_path / "moved"), seconds=0.05)
    edgekit.eval(exported.bundle, data)
    shutil.rmtree(data)
    edgekit.report(run)
    opened(page, run)
    assert f"{timed.p50_ms:.2f} ms" in page.inner_text("#answer") and "21 held-out photos" in page.inner_text("#answer")

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("validation/top1")
    assert sorted(event.step for event in logged) == list(range(1, TINY["train.epochs"] + 1))


def test_a_few_shot_report_and_heat_map(page, class_splits, tmp_path):
    overrides = TINY_EPISODES | {"report": True}
    run = edgekit.distill(class_splits, out=tmp_path / "run", recipe="rsad-conv4", overrides=overrides).run
    text = opened(page, run)
    assert all(part in text for part in ("3-way 1-shot, over", "Similarity", "Foreground masks", "Davies-Bouldin"))
    (answer,) = edgekit.predict(run, class_splits / "base/hue000/0.jpg", explain=tmp_path / "maps")
    assert Image.open(answer.explanation).size == (448, 448)
    edgekit.distill(class_splits, out=run, recipe="protonet", overrides=TINY_EPISODES, force=True)
    assert not (run / "report.html").exists()


def test_explain_never_writes_over_a_file_and_needs_a_run(run, bundle, photos, tmp_path):
    printed = command("predict", run, *photos.glob("test/*/0.jpg"), "--explain", "--json", cwd=tmp_path).stdout
    names = [json.loads(line)["explanation"] for line in printed.splitlines()]
    assert names == [f"explanations/0-heat{suffix}.jpg" for suffix in ("", "-2", "-3")]
    with pytest.raises(edgekit.EdgekitError, match="Name the run"):
        edgekit.predict(bundle, photos, explain=tmp_path)


def test_the_heat_lies_where_the_evidence_is():
    model = Classifier(Source("conv4", RANDOM), 80, 1).eval()
    for weight in model.parameters():
        torch.nn.init.constant_(weight, 0.01 * (weight.ndim > 1) or 1.0 * bool(weight.any() and weight.min() == 1))
    pixels = np.zeros((1, 80, 80, 3), np.uint8)
    pixels[0, :16, 64:] = 255
    (heat,) = classifier_heat(model, pixels, np.array([0]))
    assert heat[0, -1] == 1 and heat[-1, 0] == 0


def test_the_best_export_of_each_target_is_recommended(page, run, tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.exporting.precision.race", lambda runners, *_: [2.0, 1.0][: len(runners)])
    run = edgekit.report(shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("report*"))).run
    for target, precision in (("onnx", "int8"), ("onnx", "fp32"), ("trt", "fp16")):
        edgekit.export(run, target=target, precision=precision, out=tmp_path / precision)
    assert "No real engine has run this file" in opened(page, run)
    headings = page.locator("#answer h1").all_inner_texts()
    assert headings == [f"For trt, ship {tmp_path / 'fp16'}", f"For onnx, ship {tmp_path / 'int8'}"]
    assert page.evaluate(
        "[...document.querySelectorAll('#models td')].every(td => td.getBoundingClientRect().right <= innerWidth)"
    )
    assert page.locator(".grid tr").first.inner_text().split() == ["blue", "green", "red"]
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_a_dismissed_teacher_and_the_command_that_measures_its_gain(page, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(Classification, "validate_teacher", lambda *_: Validation.of(np.zeros(9, bool)))
    run = edgekit.distill(photos, out=tmp_path / "run", overrides=QUICK | {"report": True}).run
    assert "It was dismissed" in opened(page, run) and "None stands out" in opened(page, run)
    assert command(*shlex.split(page.locator("#teacher code").first.inner_text())[1:]).returncode == 0
    edgekit.report(run)
    assert "so its gain is" in opened(page, run)


def test_figures_that_were_not_held_out_are_marked(page, photos, tmp_path):
    model = timm.create_model("test_resnet", num_classes=3)
    torch.nn.init.zeros_(model.fc.weight)  # so that it always gives one answer
    torch.save(model.state_dict(), tmp_path / "test_resnet.pth")
    (tmp_path / "run").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgekit.training.identification._confirmed_order", lambda *_: [0, 1, 2])
        description = importing.Description(size=32)
        importing.import_model(str(tmp_path / "test_resnet.pth"), photos, tmp_path / "run", description, None)
    text = opened(page, edgekit.report(tmp_path / "run").run)
    assert "were not held out" in text and "This model has failed" in text


def test_a_multi_label_report(page, multilabel_run, tmp_path):
    text = opened(page, edgekit.report(shutil.copytree(multilabel_run, tmp_path / "run")).run)
    assert "Micro F1" in text and "Confusions" not in text and "ce is matching the labels" in text
