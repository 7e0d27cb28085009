"""What the validation photos in a run say about its student."""

import shlex
from typing import Any

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import davies_bouldin_score

from edgekit.data.splits import by_class
from edgekit.evaluation.statistics import interval95
from edgekit.progress import without_logs
from edgekit.reporting import plots
from edgekit.reporting.diagnostics import cost_of
from edgekit.reporting.records import record_analysis
from edgekit.runs.reading import Run
from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.scoring.support import unit
from edgekit.settings.sizes import spelled
from edgekit.tasks.head_update import held_out

_MOST_MAPPED = 500  # t-SNE is the slowest part


def write_report(run: Run) -> None:
    sample, diagnostics, metrics, task = run.sample(), run.diagnostics(), run.document.metrics, run.task()
    outputs = held_out(run.open_encoder(), run.head_update()).run_all(sample.val_pixels)
    cost = {key: diagnostics.get("teacher", {}).get(key) for key in ("p50_ms", "size_mb")}
    teacher = metrics.teacher
    analysis: dict[str, Any] = {
        "run_id": run.id,
        "name": run.path.resolve().name,
        "argument": shlex.quote(str(run.path)),
        "class_count": len(run.classes),
        "val_count": metrics.val_count,
        "val_episodes": metrics.val_episodes,
        "student": {
            "name": f"{run.document.architecture} at {spelled(run.preprocessing.shape)} px",
            "top1": metrics.val_top1,
            "ci95": interval95(metrics.val_top1 / 100, metrics.val_count),
            **cost_of(task.classifier),
        },
        "teacher": teacher and {"name": teacher.name, "val_top1": teacher.val_top1, **cost},
        "curves": plots.curves(metrics.epochs, teacher.val_top1 if teacher else None) if metrics.epochs else [],
        "masks": diagnostics.get("masks", []),
        "suspects": diagnostics.get("suspects"),
    }
    with without_logs():
        analysis |= _embeddings(outputs.embedding, sample.val_labels)
        analysis |= task.analyse(run.classes, sample, outputs, run.open_scorer(), diagnostics)
    if "reliability" in analysis:
        analysis["reliability"] = plots.reliability_diagram(*map(np.array, analysis["reliability"]))
    record_analysis(run.path, analysis)


def _embeddings(embeddings: Floats, labels: Indices) -> dict[str, Any]:
    rows = unit(embeddings)
    if not 1 < len(set(labels)) < len(labels) or len(labels) < 5 or not rows.std(0).any():
        return {"map": None}
    # Whole classes, as a few points of each would show no clusters.
    shown = (
        np.concatenate(by_class(labels))[:_MOST_MAPPED]
        if len(set(labels)) > 20
        else np.arange(len(labels))[:_MOST_MAPPED]
    )
    places = TSNE(perplexity=min(30, len(shown) / 4), max_iter=400, random_state=0).fit_transform(rows[shown])
    return {
        "map": plots.embedding_map(places, labels[shown]),
        "davies_bouldin": float(davies_bouldin_score(rows, labels)),
    }
