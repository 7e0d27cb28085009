"""What the validation photos in a run say about its student."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import davies_bouldin_score

from edgekit.data.splits import by_class
from edgekit.progress import progress, without_logs
from edgekit.reporting import plots
from edgekit.reporting.diagnostics import cost_of
from edgekit.reporting.records import record_analysis
from edgekit.runs.document import RunDocument
from edgekit.runs.reading import SPLIT, Run
from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.logs import log
from edgekit.runtime.scoring.support import unit
from edgekit.runtime.storage.documents import RUN_FILE
from edgekit.settings.recipe import RECIPE_FILE
from edgekit.settings.sizes import spelled
from edgekit.tasks.base import ValidationAnswers
from edgekit.tasks.head_update import held_out

_MOST_MAPPED = 500  # t-SNE is the slowest part


def write_report(run: Run) -> None:
    sample, diagnostics, metrics, task = run.sample(), run.diagnostics(), run.document.metrics, run.task()
    outputs = held_out(run.open_encoder(), run.head_update()).run_all(sample.val_pixels)
    cost = {key: diagnostics.get("teacher", {}).get(key) for key in ("p50_ms", "size_mb")}
    teacher, paths = metrics.teacher, run.split().get("val_sample", [""] * len(sample.val_labels))
    analysis: dict[str, Any] = {
        "run_id": run.id,
        "name": run.path.resolve().name,
        "argument": shlex.quote(str(run.path)),
        "class_count": len(run.classes),
        "val_count": metrics.val_count,
        "held_out": metrics.val_held_out,
        "failed": bool(metrics.figures and metrics.figures.failed),
        "val_episodes": metrics.val_episodes,
        "student": {
            "name": f"{run.document.architecture} at {spelled(run.preprocessing.shape)} px",
            "top1": metrics.val_top1,
            "count": metrics.val_count,
            **cost_of(task.classifier),
        },
        "teacher": teacher and {"name": teacher.name, "val_top1": teacher.val_top1, **cost, **_teaching(run)},
        "curves": plots.curves(metrics.epochs, teacher.val_top1 if teacher else None) if metrics.epochs else [],
        "loss_names": list(dict.fromkeys(name for epoch in metrics.epochs for name in epoch.losses)),
        "masks": diagnostics.get("masks", []),
        "suspects": diagnostics.get("suspects"),
    }
    with without_logs():
        analysis |= _embeddings(outputs.embedding, sample.val_labels)
        analysis |= task.analyse(
            ValidationAnswers(run.classes, sample, paths, outputs, run.decision), run.open_scorer(), diagnostics
        )
    if "reliability" in analysis:
        analysis["reliability"] = plots.reliability_diagram(*map(np.array, analysis["reliability"]))
    record_analysis(run.path, analysis)


def _teaching(run: Run) -> dict[str, Any]:
    """What the teacher did. Its gain is known if a run beside this one trained the same student without it."""
    alone = [
        "edgekit",
        "distill",
        "--recipe",
        str(run.path / RECIPE_FILE),
        "--teacher",
        "none",
        "--out",
        f"{run.path}-alone",
    ]
    alone += ["--set", "data.unlabeled=null"] if run.document.metrics.unlabelled_count else []
    return {
        "dismissed_after": run.document.metrics.teacher_dismissed_after,
        "alone_top1": next((twin.metrics.val_top1 for twin in _twins(run) if not twin.metrics.teacher), None),
        "alone_command": None if run.has_prototype_classes else shlex.join(alone),
    }


def _twins(run: Run) -> Iterator[RunDocument]:
    def identity(document: RunDocument) -> object:
        return document.architecture, document.preprocessing, document.task, document.files.get(SPLIT)

    for file in sorted(run.path.resolve().parent.glob(f"*/{RUN_FILE}")):
        with suppress(EdgekitError, OSError):
            if identity(document := RunDocument.read(file.parent)) == identity(run.document):
                yield document


def _embeddings(embeddings: Floats, labels: Indices) -> dict[str, Any]:
    rows = unit(embeddings)
    if labels.ndim == 2 or not 1 < len(set(labels)) < len(labels) or len(labels) < 5 or not rows.std(0).any():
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


def try_report(run: Run) -> None:
    try:
        with progress("Report", 1):
            write_report(run)
    except Exception as error:  # an unusual student or a full disk must not cost the run or the bundle
        log.warning("There is no report (%s). `edgekit report` tries again.", first_line(error))
