"""How a task's probabilities become an answer."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from edgekit.runtime.arrays import Flags, Floats, Indices
from edgekit.runtime.errors import look_up


class TopClass:
    """One answer for each photo. Scores are [photos, classes], and labels have a class for each photo.

    The answer is the class that passes its threshold by the largest factor or, if none does, the highest score's.
    """

    is_multilabel = False

    def __init__(self, thresholds: Mapping[int, float] | None = None) -> None:
        self.thresholds = dict(thresholds or {})

    def decide(self, scores: Floats) -> Indices:
        classes: Indices = scores.argmax(1)
        if not self.thresholds:
            return classes
        watched = np.array(list(self.thresholds))
        factors = scores[:, watched] / np.array(list(self.thresholds.values()))
        return np.where(factors.max(1) >= 1, watched[factors.argmax(1)], classes)

    def answers(self, probabilities: Floats) -> list[list[int]]:
        """All the classes that each photo gets, the likeliest first."""
        return [[label] for label in self.decide(probabilities).tolist()]

    def confidence(self, probabilities: Floats) -> Floats:
        return _of_classes(probabilities, self.decide(probabilities))

    def is_right(self, scores: Floats, labels: Indices) -> Flags:
        right: Flags = self.decide(scores) == labels
        return right

    def differs(self, probabilities: Floats, reference: Floats) -> Flags:
        changed: Flags = self.decide(probabilities) != self.decide(reference)
        return changed

    def cost_of_change(self, probabilities: Floats, reference: Floats) -> Floats:
        """For each photo, the chance of a right answer that is lost, if `reference` is calibrated."""
        cost: Floats = np.abs(self.confidence(reference) - _of_classes(reference, self.decide(probabilities)))
        return cost


class EachClass(TopClass):
    """Every class that reaches its threshold. Labels are 0 or 1, [photos, classes]."""

    is_multilabel = True

    def decide(self, scores: Floats) -> Indices:
        return TOP_CLASS.decide(scores)

    def answers(self, probabilities: Floats) -> list[list[int]]:
        chosen = map(np.flatnonzero, self._chosen(probabilities))
        return [own[np.argsort(-row[own], kind="stable")].tolist() for row, own in zip(probabilities, chosen)]

    def is_right(self, scores: Floats, labels: Indices) -> Flags:
        """Whether the best class is among the labels. A photo without labels must get none."""
        is_among = labels[np.arange(len(labels)), self.decide(scores)] == 1
        return np.where((labels == 1).any(1), is_among, ~self._chosen(scores).any(1))

    def differs(self, probabilities: Floats, reference: Floats) -> Flags:
        changed: Flags = (self._chosen(probabilities) != self._chosen(reference)).any(1)
        return changed

    def cost_of_change(self, probabilities: Floats, reference: Floats) -> Floats:
        """Its mean over photos is about the loss in micro F1."""
        # A threshold lies where a label's gain and loss are equal, so a change there costs nothing.
        gaps = np.abs(reference - self._limits(reference)) * (self._chosen(probabilities) != self._chosen(reference))
        cost: Floats = gaps.sum(1) / max(float(reference.sum(1).mean()), 1e-6)
        return cost

    def _chosen(self, probabilities: Floats) -> Flags:
        chosen: Flags = probabilities >= self._limits(probabilities)
        return chosen

    def _limits(self, probabilities: Floats) -> Floats:
        return np.array([self.thresholds.get(label, 0.5) for label in range(probabilities.shape[1])])


def _of_classes(probabilities: Floats, classes: Indices) -> Floats:
    return np.take_along_axis(probabilities, classes[:, None], 1)[:, 0]


TOP_CLASS = TopClass()
DECISIONS = {"classification": TopClass, "multilabel": EachClass, "fewshot": TopClass}  # by the name of the task


def decision_for(task: str, classes: Sequence[str], thresholds: Mapping[str, float]) -> TopClass:
    """`thresholds` are by the name of the class."""
    by_position = {position: thresholds[name] for position, name in enumerate(classes) if name in thresholds}
    return look_up("task", task, DECISIONS)(by_position)
