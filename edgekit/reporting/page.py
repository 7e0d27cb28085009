"""The page, from a run's analysis and its exports."""

from typing import Any

from jinja2 import Environment, PackageLoader

from edgekit.evaluation.statistics import bounds95
from edgekit.reporting import plots

_SENSITIVE_TENSORS = 12
_SAME_ACCURACY = 0.5  # points
_LOSSES = {
    "ce": "matching the labels",
    "local": "matching the labels at each place of the last feature map",
    "kd": "matching the teacher's probabilities",
    "dkd": "matching the teacher's probabilities, with more weight on the wrong classes",
    "dist": "correlating with the teacher's probabilities",
    "sad": "the squared difference from the teacher's probabilities",
    "soft_ce": "the cross-entropy with the teacher's probabilities",
    "feature": "matching the teacher's features of the whole photo",
    "patch": "matching the teacher's features place by place",
}
_templates = Environment(
    loader=PackageLoader("edgekit.reporting"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(analysis: dict[str, Any], exports: list[dict[str, Any]]) -> str:
    """`exports` has the newest first."""
    shipped, teacher = [_shipped(export) for export in exports], analysis["teacher"]
    in_torch = {"timed_with": "PyTorch, one CPU thread"}
    models = [*shipped, {**analysis["student"], **in_torch, "role": "Student"}]
    models += [{**teacher, **in_torch, "role": "Teacher", "top1": teacher["val_top1"]}] if teacher else []
    targets = dict.fromkeys(export["target"] for export in shipped)
    errors: dict[str, float] = next((export["sensitivity"] for export in exports if export["sensitivity"]), {})
    worst = sorted(errors, key=lambda name: -errors[name])[:_SENSITIVE_TENSORS]
    return _templates.get_template("report.html.j2").render(
        **analysis,
        answers=[_best([each for each in shipped if each["target"] == target]) for target in targets],
        bounds=bounds95,
        losses={
            name: _LOSSES.get(name, "a term of this method, as its paper defines it") for name in analysis["loss_names"]
        },
        models=models,
        trade_off=plots.accuracy_against_latency(models),
        sensitivity=[(name, errors[name] / max(sum(errors.values()), 1e-30)) for name in worst],
    )


def _best(exports: list[dict[str, Any]]) -> dict[str, Any]:
    """Of those that have a recall goal if any has, the fastest that loses no accuracy worth the name."""
    exports = [export for export in exports if export["accuracy"].get("recalls")] or exports
    least_drop = min(export["accuracy"]["drop"] for export in exports)
    accurate = [export for export in exports if export["accuracy"]["drop"] <= least_drop + _SAME_ACCURACY]
    # A stand-in's timing says nothing about the real engine, where the smaller file is likely to be faster.
    is_timed = all(export["p50_ms"] and not export["stands_in_for"] for export in accurate)
    return min(accurate, key=lambda export: export["p50_ms"] if is_timed else export["size_mb"])


def _shipped(export: dict[str, Any]) -> dict[str, Any]:
    # The search stops at the first candidate of a precision that is good enough.
    chosen = [candidate for candidate in export["candidates"] if candidate["precision"] == export["precision"]][-1]
    timing = export.get("bench") or chosen
    if "bench" in export:
        threads = "one thread" if timing["threads"] == 1 else f"{timing['threads']} threads"
        timed_with = f"{timing['engine']}, {threads}, {timing['board'] or timing['processor']}"
    else:
        timed_with = timing["timed_on"] or f"{timing['engine']}, one thread of the exporting machine"
    return {
        **export,
        "role": f"{export['target']} {export['precision']}",
        "name": export["path"],
        "top1": export["accuracy"]["val_top1"],
        "count": export["accuracy"]["val_count"],
        "failed": (export["accuracy"].get("figures") or {}).get("failed", False),
        "has_run": bool(export.get("verified_with") or "bench" in export or not chosen["stands_in_for"]),
        "size_mb": chosen["size_mb"],
        "reason": chosen["verdict"].removeprefix("chosen: "),
        "p50_ms": timing["p50_ms"],
        "timed_with": timed_with,
        "stands_in_for": None if timing.get("timed_on") else timing["stands_in_for"],
    }
