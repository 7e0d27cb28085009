"""What the validation photos in a run say about its student."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import davies_bouldin_score, f1_score, roc_auc_score

from edgekit.data.episodes import Episodes
from edgekit.data.splits import by_class
from edgekit.progress import without_logs
from edgekit.reporting import plots
from edgekit.reporting.records import record_analysis
from edgekit.runtime.arrays import Floats, Indices, Outputs
from edgekit.runtime.statistics import calibration_error, interval95
from edgekit.runtime.support import Scorer, softmax, unit
from edgekit.training.explaining import classifier_heat, overlaid
from edgekit.training.findings import EXPLAINED, cost_of, picture
from edgekit.training.runs import Run, Sample

_PAIRS, _EXAMPLES, _CLASSES_UP_CLOSE = 6, 3, 16
_MOST_MAPPED = 500  # t-SNE is the slowest part


def write_report(run: Run, shown_as: Path) -> None:
    sample, findings, metrics = run.sample(), run.findings(), run.metrics
    outputs = run.open_encoder().run_all(sample.val_pixels)
    teacher = metrics.get("teacher") and {**metrics["teacher"], **findings.get("teacher", {})}
    count = metrics["val_count"]
    analysis = {
        "run_id": run.id,
        "name": shown_as.resolve().name,
        "argument": shlex.quote(str(shown_as)),
        "class_count": len(run.classes),
        "val_count": count,
        "val_episodes": metrics.get("val_episodes"),
        "student": {
            "name": f"{run.architecture} at {run.preprocessing.size} px",
            "top1": metrics["val_top1"],
            "ci95": interval95(metrics["val_top1"] / 100, count),
            **cost_of(run.classifier()),
        },
        "teacher": teacher and {key: teacher.get(key) for key in ("name", "val_top1", "p50_ms", "size_mb")},
        "curves": plots.curves(metrics["epochs"], (teacher or {}).get("val_top1")) if metrics.get("epochs") else [],
        "masks": findings.get("masks", []),
        "suspects": findings.get("suspects"),
    }
    with without_logs():
        analysis |= _embeddings(outputs.embedding, sample.val_labels)
        if run.graph_suffices:
            analysis |= _answers(run.classes, sample, outputs) | _heat(run, sample, teacher or {})
        else:
            analysis |= _episodes(run, run.open_scorer(), outputs.embedding, sample.val_labels)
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


def _answers(classes: list[str], sample: Sample, outputs: Outputs) -> dict[str, Any]:
    labels, (probabilities, _) = sample.val_labels, outputs
    answers, confidences, present = probabilities.argmax(1), probabilities.max(1), np.unique(labels).tolist()
    f1s = f1_score(labels, answers, labels=present, average=None, zero_division=0)
    per_class = [
        {
            "name": classes[label],
            "count": int((labels == label).sum()),
            "top1": 100 * float((answers[labels == label] == label).mean()),
            "f1": float(f1),
            "auc": float(roc_auc_score(labels == label, probabilities[:, label])) if len(present) > 1 else 1.0,
        }
        for label, f1 in zip(present, f1s, strict=True)
    ]
    return {
        "sample_count": len(labels),
        "per_class": sorted(per_class, key=lambda row: (row["top1"], row["f1"])),
        "macro_f1": float(f1s.mean()),
        "macro_auc": float(np.mean([row["auc"] for row in per_class])),
        "reliability": plots.reliability_diagram(confidences, answers == labels),
        "ece": calibration_error(confidences, answers == labels),
        **_confusions(classes, sample, answers),
    }


def _confusions(classes: list[str], sample: Sample, answers: Indices) -> dict[str, Any]:
    labels = sample.val_labels
    cells, sizes = Counter(zip(labels.tolist(), answers.tolist(), strict=True)), Counter(labels.tolist())
    mistakes = Counter(frozenset(cell) for cell in cells.elements() if cell[0] != cell[1]).most_common()
    close = list(dict.fromkeys(label for pair, _ in mistakes for label in sorted(pair)))[:_CLASSES_UP_CLOSE]
    close = list(range(len(classes))) if len(classes) <= _CLASSES_UP_CLOSE else close
    pairs = []
    for pair, count in mistakes[:_PAIRS]:
        rows = np.flatnonzero(np.isin(labels, list(pair)) & np.isin(answers, list(pair)) & (labels != answers))
        wrong = [(row, f"taken for {classes[answers[row]]}") for row in rows[:_EXAMPLES]]
        other = np.flatnonzero((labels == answers[rows[0]]) & (labels == answers))[:1]
        shown = [*wrong, *((row, "right") for row in other)]
        examples = [
            {"picture": picture(sample.val_pixels[r]), "label": classes[labels[r]], "note": n} for r, n in shown
        ]
        pairs.append({"names": [classes[label] for label in sorted(pair)], "count": count, "examples": examples})
    return {
        "pairs": pairs,
        "cells": [[a, b, count, count / sizes[a], classes[a], classes[b]] for (a, b), count in cells.items()],
        "matrix": [
            {"name": classes[a], "cells": [[cells[a, b], cells[a, b] / max(sizes[a], 1)] for b in close]} for a in close
        ],
    }


def _heat(run: Run, sample: Sample, teacher: dict[str, Any]) -> dict[str, Any]:
    pixels, labels = sample.val_pixels[:EXPLAINED], sample.val_labels[:EXPLAINED]
    maps = {"Teacher": np.array(teacher.get("heat", [])), "Student": classifier_heat(run.classifier(), pixels, labels)}
    rows = {"Photo": list(map(picture, pixels))}
    rows |= {who: list(map(picture, map(overlaid, pixels, heat))) for who, heat in maps.items() if len(heat)}
    return {"heat": rows, "heat_labels": [run.classes[label] for label in labels]}


def _episodes(run: Run, scorer: Scorer, embeddings: Floats, labels: Indices) -> dict[str, Any]:
    rows, results = scorer.support.project(embeddings), {}
    count = 10 if scorer.support.metric == "head" else 300  # a head compares every place with every other
    for shot in (1, 5):
        episodes = Episodes.at_most(labels, 5, shot, 5)
        top1, ci95 = episodes.accuracy(rows, scorer.metric, count)
        results[episodes.shot] = {
            "way": episodes.way,
            "shot": episodes.shot,
            "count": count,
            "top1": top1,
            "ci95": ci95,
        }
    members = [own for own in by_class(labels) if len(own) > 1][:_CLASSES_UP_CLOSE]
    prototypes = np.stack([rows[own[: len(own) // 2]].mean(0) for own in members])
    matrix = []
    for own in members:
        shares = softmax(scorer.support.scale * scorer.metric(rows[own[len(own) // 2 :][:5]], prototypes)).mean(0)
        matrix.append({"name": run.classes[labels[own[0]]], "cells": [[round(100 * s), s] for s in shares.tolist()]})
    return {"episodes": list(results.values()), "matrix": matrix}
