"""EPANet-KD's student alone, with PAM, with SAD and with KL."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import edgekit
from benchmarks.records import markdown, over_seeds, recorded, trained
from edgekit.runs.reading import Run

# Changes to epanet-kd-small.
ROWS: dict[str, dict[str, Any]] = {
    "alone": {"teacher.model": "none", "student.attention": "none", "losses.sad": 0},
    "pam": {"teacher.model": "none", "losses.sad": 0},
    "pam-sad": {},
    "pam-kl": {"losses.sad": 0, "losses.kd": 1},
}
# The Grocery Store Dataset's 11 largest coarse groups, by the end of their products' names.
_GROUPS = {
    "Soy-Milk": ("Soy-Milk",),
    "Soyghurt": ("Soyghurt",),
    "Juice": ("Juice", "Golden-Grapefruit", "Juice-Smooth", "Mandarin-Morning"),
    "Milk": ("Fat-Milk", "Standard-Milk"),
    "Yoghurt": ("Yoghurt",),
    "Apple": ("Golden-Delicious", "Granny-Smith", "Pink-Lady", "Red-Delicious", "Royal-Gala"),
    "Melon": ("Cantaloupe", "Melon", "Watermelon"),
    "Pear": ("Anjou", "Conference", "Kaiser"),
    "Pepper": ("Pepper",),
    "Potato": ("Potato",),
    "Tomato": ("Tomato",),
}


def epanet_table(data: Path, work: Path, rows: Iterable[str], seeds: int, changes: dict[str, Any]) -> str:
    lines = []
    for row in rows:
        runs = [epanet_result(data, work, row, seed, changes) for seed in range(seeds)]
        figures = [[run[key] for run in runs if run[key]] for key in ("teacher", "validation", "top1")]
        lines.append([row, *(over_seeds(values) if values else "" for values in figures)])
    return markdown(["Student", "Teacher on validation", "Validation", "`test/`"], lines)


def epanet_result(data: Path, work: Path, row: str, seed: int, changes: dict[str, Any]) -> dict[str, Any]:
    folder = work / f"{data.name}-epanet" / f"{row}-{seed}"
    overrides = {"report": False, **changes, **ROWS[row]}
    return recorded(folder.with_suffix(".json"), partial(_measure, data, folder, seed, overrides))


def coarse_groups(grocery: Path, work: Path) -> Path:
    """Few classes with many photos each, as in the paper."""
    out = work / "data" / "grocery-coarse"
    for photo in grocery.glob("*/*/*.jpg"):
        for group, endings in _GROUPS.items():
            place = out / photo.parts[-3] / group / f"{photo.parent.name}-{photo.name}"
            if photo.parent.name.endswith(endings) and not place.exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(photo.resolve())
    return out


def _measure(data: Path, folder: Path, seed: int, overrides: dict[str, Any]) -> dict[str, Any]:
    run = trained(data, folder, recipe="epanet-kd-small", seed=seed, overrides=overrides)
    metrics = Run(run).document.metrics
    teacher = metrics.teacher and metrics.teacher.val_top1
    return {"teacher": teacher, "validation": metrics.val_top1, "top1": edgekit.eval(run, data).top1}
