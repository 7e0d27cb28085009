"""The report's sections on a classifier: its classes, their confusions, and heat maps."""

from collections import Counter
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from edgekit.data.sample import Sample
from edgekit.evaluation.grad_cam import classifier_heat
from edgekit.evaluation.pictures import overlaid, picture
from edgekit.evaluation.statistics import calibration_error, reliability
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Floats, Indices, Outputs
from edgekit.tasks.classification.diagnostics import EXPLAINED

_PAIRS, _EXAMPLES, _CLASSES_UP_CLOSE = 6, 3, 16


def class_sections(classes: list[str], sample: Sample, outputs: Outputs) -> dict[str, Any]:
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
        "reliability": [part.tolist() for part in reliability(confidences, answers == labels)],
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


def heat_section(student: Classifier, classes: list[str], sample: Sample, teacher_heat: Floats) -> dict[str, Any]:
    pixels, labels = sample.val_pixels[:EXPLAINED], sample.val_labels[:EXPLAINED]
    maps = {"Teacher": teacher_heat, "Student": classifier_heat(student, pixels, labels)}
    rows = {"Photo": list(map(picture, pixels))}
    rows |= {who: list(map(picture, map(overlaid, pixels, heat))) for who, heat in maps.items() if len(heat)}
    return {"heat": rows, "heat_labels": [classes[label] for label in labels]}
