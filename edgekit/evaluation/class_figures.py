"""Figures in which every class counts, however few photos it has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

import numpy as np

from edgekit.runtime.arrays import Floats
from edgekit.runtime.scoring.decision import TopClass

_WEAKEST = 5
LabelLists = Sequence[Sequence[int]]  # each photo's classes


@dataclass(frozen=True)
class ClassScore:
    name: str
    count: int  # of its photos
    recall: float  # percent, as are the others
    precision: float | None  # None if no photo got this answer
    f1: float


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    """In percent. A few-shot model has none of them."""

    balanced_accuracy: float | None = None  # the mean recall of the classes
    weakest: list[ClassScore] = field(default_factory=list)
    failed: bool = False  # no better than always giving one answer
    macro_f1: float | None = None
    # Of a multi-label model:
    micro_f1: float | None = None
    map: float | None = None  # the mean average precision


def class_scores(classes: Sequence[str], truth: LabelLists, answers: LabelLists) -> list[ClassScore]:
    """Of each class that has photos, the weakest first."""
    counts, answered, hits = _counted(truth, answers)
    scores = [
        ClassScore(
            name=classes[label],
            count=count,
            recall=_percent(hits[label], count),
            precision=_percent(hits[label], answered[label]) if answered[label] else None,
            f1=_percent(2 * hits[label], count + answered[label]),
        )
        for label, count in sorted(counts.items())
    ]
    return sorted(scores, key=lambda score: (score.recall, score.f1))


def class_figures(
    classes: Sequence[str], truth: LabelLists, answers: LabelLists, probabilities: Floats | None = None
) -> ClassFigures:
    """Only a multi-label model gives its `probabilities`, [photos, classes]."""
    scores, (counts, answered, hits) = class_scores(classes, truth, answers), _counted(truth, answers)
    if not scores:
        return ClassFigures()
    balanced, commonest = round(fmean(score.recall for score in scores), 2), max(counts.values())
    micro_f1 = _percent(2 * hits.total(), counts.total() + answered.total())
    if probabilities is None:
        # A threshold may give up accuracy for a rare class, so the balanced accuracy must be poor as well.
        failed = len(scores) > 1 and hits.total() <= commonest and balanced < (100 + 100 / len(scores)) / 2
    else:
        failed = micro_f1 <= _percent(2 * commonest, counts.total() + len(truth)) < 100
    return ClassFigures(
        balanced_accuracy=balanced,
        weakest=[score for score in scores if score.f1 < 100][:_WEAKEST],
        failed=failed,
        macro_f1=round(fmean(score.f1 for score in scores), 2),
        micro_f1=None if probabilities is None else micro_f1,
        map=None if probabilities is None else _mean_average_precision(truth, probabilities),
    )


def figures_of(decision: TopClass, classes: Sequence[str], truth: LabelLists, probabilities: Floats) -> ClassFigures:
    answers = decision.answers(probabilities)
    return class_figures(classes, truth, answers, probabilities if decision.is_multilabel else None)


def _counted(truth: LabelLists, answers: LabelLists) -> tuple[Counter[int], Counter[int], Counter[int]]:
    """For each class: its photos, the photos that got it, and those that are both."""
    hits = (set(own) & set(given) for own, given in zip(truth, answers, strict=True))
    return Counter(chain(*truth)), Counter(chain(*answers)), Counter(chain(*hits))


def _mean_average_precision(truth: LabelLists, probabilities: Floats) -> float:
    from sklearn.metrics import average_precision_score

    present = np.zeros(probabilities.shape, bool)
    for row, own in enumerate(truth):
        present[row, list(own)] = True
    labels = np.flatnonzero(present.any(0))
    return round(100 * fmean(average_precision_score(present[:, c], probabilities[:, c]) for c in labels), 2)


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2)
