"""`export --recall`: thresholds that find enough of a class, fitted to the file that ships."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from edgekit.data.label_sets import label_lists
from edgekit.evaluation.class_figures import LabelLists
from edgekit.evaluation.thresholds import RecallOutcome, threshold_for_recall
from edgekit.runs.reading import Run
from edgekit.runtime.arrays import Flags, Floats
from edgekit.runtime.errors import EdgekitError, suggestion
from edgekit.runtime.inputs.labels import spelled_alike
from edgekit.runtime.scoring.decision import decision_for

RecallGoals = Mapping[str, float] | Iterable[str] | str  # by class in percent, or texts such as "defect=95"


def parse_goals(goals: RecallGoals | None) -> list[tuple[str, float]]:
    texts = [f"{name}={percent}" for name, percent in goals.items()] if isinstance(goals, Mapping) else goals or []
    parsed = []
    for text in [texts] if isinstance(texts, str) else texts:
        found = re.fullmatch(r"(.+)=\s*(\d+(?:[.,]\d+)?)\s*%?\s*", text)
        if not found or not 1 < (percent := float(found[2].replace(",", "."))) < 100:
            raise EdgekitError(
                f"--recall takes a class and a percentage above 1 and below 100, such as defect=95, not '{text}'."
            )
        parsed.append((found[1].strip(), percent))
    return parsed


def goals_by_class(goals: list[tuple[str, float]], run: Run) -> dict[int, float]:
    """Checks them against the run, before any slow work."""
    if not goals:
        return {}
    if run.has_prototype_classes:
        raise EdgekitError("--recall needs validation photos of the model's own classes, which a few-shot run lacks.")
    truth = label_lists(run.sample().val_labels)
    checked: dict[int, float] = {}
    for name, percent in goals:
        alike = spelled_alike(name, run.classes)
        if name not in alike and len(alike) != 1:
            raise EdgekitError(f"--recall: the model has no class '{name}'. {suggestion(name, run.classes)}")
        label = run.classes.index(name if name in alike else alike[0])
        if label in checked:
            raise EdgekitError(f"--recall names '{name}' twice. Give each class one goal.")
        if not 0 < _having(label, truth).sum() < len(truth):
            raise EdgekitError(
                f"--recall needs validation photos with and without '{name}'. Add some, and distill again."
            )
        checked[label] = percent
    return checked


def fit_recall(
    goals: dict[int, float], run: Run, truth: LabelLists, probabilities: Floats
) -> tuple[dict[str, float], list[RecallOutcome]]:
    """The bundle's thresholds, the run's own among them, and what each goal came to when all apply together."""
    thresholds = dict(run.document.thresholds)
    for label, goal in goals.items():
        fitted = threshold_for_recall(probabilities[:, label], _having(label, truth), goal)
        # A goal only ever adds answers: from one half on, a class is answered anyway.
        thresholds[run.classes[label]] = min(fitted, thresholds.get(run.classes[label], 0.5))
    answers = decision_for(run.document.task, run.classes, thresholds).answers(probabilities)
    outcomes = [
        RecallOutcome.measured(
            run.classes[label], goal, thresholds[run.classes[label]], _having(label, truth), _having(label, answers)
        )
        for label, goal in goals.items()
    ]
    return thresholds, outcomes


def _having(label: int, lists: LabelLists) -> Flags:
    return np.array([label in own for own in lists])
