"""The report's sections on a classifier: its classes, their confusions, and heat maps."""

from collections import Counter
from dataclasses import asdict
from itertools import chain
from typing import Any

from sklearn.metrics import roc_auc_score

from edgekit.data.label_sets import label_lists
from edgekit.data.sample import Sample
from edgekit.evaluation.class_figures import LabelLists, class_scores, figures_of
from edgekit.evaluation.grad_cam import classifier_heat
from edgekit.evaluation.pictures import overlaid, picture
from edgekit.evaluation.statistics import calibration_error, reliability
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Floats
from edgekit.tasks.base import ValidationAnswers
from edgekit.tasks.classification.diagnostics import EXPLAINED

_WEAK_CLASSES, _EXAMPLES, _CLASSES_UP_CLOSE = 6, 4, 16


def class_sections(answers: ValidationAnswers) -> dict[str, Any]:
    """For one label a photo, or several."""
    classes, labels, probabilities = answers.classes, answers.sample.val_labels, answers.outputs.probabilities
    truth, given = label_lists(labels), answers.decision.answers(probabilities)
    scores, position = class_scores(classes, truth, given), {name: label for label, name in enumerate(classes)}
    confidences, right = answers.decision.confidence(probabilities), answers.decision.is_right(probabilities, labels)

    def area(label: int) -> float | None:
        is_own = [label in own for own in truth]
        return None if all(is_own) else float(roc_auc_score(is_own, probabilities[:, label]))

    return {
        "sample_count": len(labels),
        "figures": asdict(figures_of(answers.decision, classes, truth, probabilities)),
        "per_class": [asdict(score) | {"auc": area(position[score.name])} for score in scores],
        "weak": [
            asdict(score) | _mistakes(position[score.name], truth, given, answers)
            for score in scores[:_WEAK_CLASSES]
            if score.recall < 100
        ],
        "reliability": [part.tolist() for part in reliability(confidences, right)],
        "ece": calibration_error(confidences, right),
    }


def _mistakes(label: int, truth: LabelLists, given: LabelLists, answers: ValidationAnswers) -> dict[str, Any]:
    """The photos of a class that did not get it, and what they got instead."""
    missed = [row for row, own in enumerate(truth) if label in own and label not in given[row]]
    instead = {row: [answers.classes[other] for other in given[row] if other not in truth[row]] for row in missed}
    examples = [
        {"picture": picture(answers.sample.val_pixels[row]), "path": answers.paths[row], "answers": instead[row]}
        for row in missed[:_EXAMPLES]
    ]
    return {"taken_for": Counter(chain(*instead.values())).most_common(3), "examples": examples}


def confusion_sections(answers: ValidationAnswers) -> dict[str, Any]:
    classes, labels = answers.classes, answers.sample.val_labels.tolist()
    cells = Counter(zip(labels, answers.decision.decide(answers.outputs.probabilities).tolist(), strict=True))
    sizes, mistakes = Counter(labels), Counter(frozenset(cell) for cell in cells.elements() if cell[0] != cell[1])
    close = list(dict.fromkeys(label for pair, _ in mistakes.most_common() for label in sorted(pair)))[
        :_CLASSES_UP_CLOSE
    ]
    close = list(range(len(classes))) if len(classes) <= _CLASSES_UP_CLOSE else close

    def row(label: int) -> list[list[float]]:
        counts = [cells[label, other] for other in close]
        counts += [sizes[label] - sum(counts)] if len(close) < len(classes) else []  # all other classes
        return [[count, count / max(sizes[label], 1)] for count in counts]

    return {
        "cells": [[a, b, count, count / sizes[a], classes[a], classes[b]] for (a, b), count in cells.items()],
        "matrix": [{"name": classes[label], "cells": row(label)} for label in close],
    }


def heat_section(student: Classifier, classes: list[str], sample: Sample, teacher_heat: Floats) -> dict[str, Any]:
    pixels, labels = sample.val_pixels[:EXPLAINED], sample.val_labels[:EXPLAINED]
    maps = {"Teacher": teacher_heat, "Student": classifier_heat(student, pixels, labels)}
    rows = {"Photo": list(map(picture, pixels))}
    rows |= {who: list(map(picture, map(overlaid, pixels, heat))) for who, heat in maps.items() if len(heat)}
    return {"heat": rows, "heat_labels": [classes[label] for label in labels]}
