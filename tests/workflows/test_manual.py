"""The manual's commands and Python blocks, as they are written, on tiny photos and models."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import timm
import torch
import typer
from markdown_it import MarkdownIt
from samples import HUES, QUICK, TINY_TEACHER, write_photos
from typer.testing import CliRunner

import edgekit
from edgekit.cli.commands import app
from edgekit.runs.reading import Run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]
CONVERTERS = {"phone": ("litert_torch", "coremltools")}


def blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def write_own_model(run):
    student, model = Run(run).task().classifier, timm.create_model("test_resnet", num_classes=3).eval()
    model.load_state_dict(student.backbone.state_dict() | student.head.state_dict(prefix="fc."))
    torch.save({"state_dict": model.state_dict()}, "best.ckpt")
    Path("config.json").write_text(json.dumps({"architecture": "test_resnet"}))
    torch.onnx.export(model, (torch.zeros(1, 3, 32, 32),), "model.onnx", dynamo=False)


@pytest.fixture
def workspace(tmp_path, monkeypatch, photos, frames, class_splits):
    """The files that the pages name, and models that are tiny whatever the recipe."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, folder in {"photos": photos, "frames": frames, "catalogue": class_splits}.items():
        Path(name).symlink_to(folder)
    shutil.copy(photos / "test/red/0.jpg", "new.jpg")
    shutil.copy(min(frames.glob("test/ok/*")), "frame.jpg")
    write_photos(tmp_path / "inbox", 3, seed=2)
    write_photos(tmp_path / "new-classes", 3, colours={"white": (250, 250, 250), "yellow": HUES["hue060"]})
    distill, label, teach = edgekit.distill, edgekit.label, edgekit.teach

    def tiny_distill(data, overrides, **options):
        tiny = {"train.epochs": 1, "report": False} if options["from_run"] else QUICK
        tiny = {key: value for key, value in tiny.items() if not (options["teacher"] and key.startswith("teacher."))}
        return distill(data, overrides=tiny | overrides, **options)

    monkeypatch.setattr(edgekit, "distill", tiny_distill)
    monkeypatch.setattr(
        edgekit, "label", lambda *data, **options: label(*data, **options | {"overrides": TINY_TEACHER})
    )
    monkeypatch.setattr(edgekit, "teach", lambda data, **options: teach(data, **options | {"overrides": QUICK}))


@pytest.mark.filterwarnings("ignore:You are using the legacy:DeprecationWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_works_as_written(page, workspace, run, simulate):
    for library in CONVERTERS.get(page.stem, ()):
        pytest.importorskip(library)
    if page.parent.name == "guides":
        shutil.copytree(run, "runs/photos")
    if page.stem == "existing-models":
        write_own_model(run)
    ran = 0
    for language, text in blocks(page):
        if language == "python":
            simulate()  # for the blocks that run on a Jetson
            exec(text, {})
        for words in (shlex.split(line, comments=True) for line in text.splitlines() if language == "sh"):
            if words[:1] == ["edgekit"] and "--device" in words:  # there is no board here
                typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:])
            elif words[:1] == ["edgekit"]:
                result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
                # A model that trained so briefly may well be a regression.
                assert result.exit_code == 0 or (words[1], result.exit_code) == ("compare", 1), result.output
                ran += 1
    assert ran


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"
