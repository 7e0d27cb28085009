"""The papers' methods and ablations, beside the figures that the papers give."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

import edgekit
from benchmarks.records import markdown, recorded, trained
from edgekit.data.augment import as_images
from edgekit.models.classifier import Classifier
from edgekit.models.sources import find_source
from edgekit.runs.reading import Run
from edgekit.runtime.inputs.files import walk_photos
from edgekit.settings.methods import METHODS
from edgekit.settings.recipe import load_recipe
from edgekit.training.saliency import salience

# Row: recipe, changes, and the paper's 1-shot and 5-shot figures on CUB.
_EPISODIC: dict[str, tuple[str, dict[str, Any], str]] = {
    "protonet": ("protonet", {}, "51.78, 74.72"),
    "rsad": ("rsad-conv4", {}, "71.15, 84.03"),
    "rsad-no-guidance": ("rsad-conv4", {"rsad.guidance": "none"}, "3.95 lower at 1-shot, with ResNet-12"),
    "rsad-no-rhs": ("rsad-conv4", {"rsad.head": "none"}, "2.17 lower at 1-shot, with ResNet-12"),
    "ffsnet": ("ffsnet", {}, "68.30, 80.64"),
    "rsad-resnet12": ("rsad", {}, "82.45, 92.02"),
}
# Row: changes to epanet-kd-small, and the points that the paper loses on PVCD against the whole method.
_EPANET: dict[str, tuple[dict[str, Any], str]] = {
    "alone": ({"teacher.model": "none", "student.attention": "none"}, ""),
    "pam": ({"teacher.model": "none"}, "-7.19"),
    "pam-sad": ({}, "0"),
    "pam-kl": ({"losses.sad": 0, "losses.kd": 1}, "-6.13"),
}


def episodic_table(data: Path, work: Path, minutes: float, only: list[str] | None, changes: dict[str, Any]) -> str:
    rows = []
    for name in only or [name for name in _EPISODIC if name != "rsad-resnet12"]:
        recipe, own, published = _EPISODIC[name]
        offers = METHODS[load_recipe(recipe).method].offers
        folder = work / f"{data.name}-{name}-{minutes:g}min"
        overrides = own | {key: value for key, value in changes.items() if offers(key)}
        if load_recipe(recipe, overrides).needs_masks:  # they are made once, outside every row's time
            brief = {"pretrain.epochs_ratio": 0, "episodes.per_epoch": 1}
            trained(data, work / f"{data.name}-masks", recipe=recipe, epochs=1, overrides=overrides | brief)
        run = trained(data, folder, recipe=recipe, minutes=minutes, overrides=overrides)
        results = [recorded(folder / f"{shot}-shot.json", partial(_evaluate, run, data, shot=shot)) for shot in (1, 5)]
        epochs = sum(epoch.phase == "Episodes" for epoch in Run(run).document.metrics.epochs)
        episodes = epochs * load_recipe(recipe, overrides).episodes.per_epoch
        rows.append([name, episodes, *(f"{r['top1']:.1f} ± {r['ci95']:.1f}" for r in results), published])
    return markdown(["Method", "Episodes, at most", "1-shot", "5-shot", "The paper, on CUB"], rows)


def epanet_table(data: Path, work: Path, only: list[str] | None, changes: dict[str, Any]) -> str:
    rows = []
    for name in only or _EPANET:
        own, published = _EPANET[name]
        folder = work / f"{data.name}-epanet-{name}"
        run = trained(data, folder, recipe="epanet-kd-small", overrides={**changes, **own})
        result, metrics = recorded(folder / "test.json", partial(_evaluate, run, data)), Run(run).document.metrics
        teacher = metrics.teacher.val_top1 if metrics.teacher else ""
        rows.append([name, teacher, metrics.val_top1, f"{result['top1']:.1f} ± {result['ci95']:.1f}", published])
    return markdown(["Student", "Teacher on validation", "Validation", "`test/`", "The paper's change"], rows)


def mask_overlap(data: Path) -> str:
    """On whole photos, stretched to a square, without the trimaps' border."""
    teacher = load_recipe("rsad").teacher
    size = int(teacher.size)
    model, overlaps = Classifier(find_source("teacher", str(teacher.model), teacher.weights), size, 1).eval(), []
    for photo, trimap in zip(walk_photos(data / "photos"), walk_photos(data / "trimaps"), strict=True):
        pixels = np.asarray(Image.open(photo).convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
        truth = np.asarray(Image.open(trimap))
        with torch.no_grad():
            scores = salience(*model.extract(as_images(pixels[None])))
        mask = functional.interpolate(scores, truth.shape, mode="bilinear")[0, 0].numpy() > 0
        overlaps.append((mask & (truth == 1)).sum() / ((mask | (truth == 1)) & (truth != 3)).sum())
    return f"Mean IoU {np.mean(overlaps):.3f} on {len(overlaps)} photos; {np.mean(overlaps[1::2]):.3f} on every second."


def _evaluate(run: Path, data: Path, **options: Any) -> dict[str, Any]:
    return asdict(edgekit.eval(run, data, **options))
