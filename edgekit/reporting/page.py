"""The page, from a run's analysis and its exports."""

from typing import Any

from jinja2 import Environment, PackageLoader

from edgekit.reporting import plots

_SENSITIVE_TENSORS = 12
_templates = Environment(
    loader=PackageLoader("edgekit.reporting"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(analysis: dict[str, Any], exports: list[dict[str, Any]]) -> str:
    """`exports` has the newest first."""
    shipped, teacher = [_shipped(export) for export in exports], analysis["teacher"]
    in_torch = {"timed_with": "PyTorch, one CPU thread"}
    models = [*shipped, {**analysis["student"], **in_torch, "role": "Student"}]
    models += [{**teacher, **in_torch, "role": "Teacher", "top1": teacher["val_top1"]}] if teacher else []
    errors: dict[str, float] = next((export["sensitivity"] for export in exports if export["sensitivity"]), {})
    worst = sorted(errors, key=lambda name: -errors[name])[:_SENSITIVE_TENSORS]
    return _templates.get_template("report.html.j2").render(
        **analysis,
        answer=next(iter(shipped), None),
        models=models,
        trade_off=plots.accuracy_against_latency(models),
        sensitivity=[(name, errors[name] / max(sum(errors.values()), 1e-30)) for name in worst],
    )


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
        "ci95": export["accuracy"]["val_ci95"],
        "size_mb": chosen["size_mb"],
        "reason": chosen["verdict"].removeprefix("chosen: "),
        "p50_ms": timing["p50_ms"],
        "timed_with": timed_with,
        "stands_in_for": None if timing.get("timed_on") else timing["stands_in_for"],
    }
