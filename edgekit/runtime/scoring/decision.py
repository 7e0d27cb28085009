"""How a task's probabilities become an answer."""

from __future__ import annotations

import numpy as np

from edgekit.runtime.arrays import Flags, Floats, Indices


class TopClass:
    """One answer for each photo: the class with the highest score. Scores are [photos, classes]."""

    def decide(self, scores: Floats) -> Indices:
        classes: Indices = scores.argmax(1)
        return classes

    def confidence(self, probabilities: Floats) -> Floats:
        highest: Floats = probabilities.max(1)
        return highest

    def is_right(self, scores: Floats, labels: Indices) -> Flags:
        right: Flags = self.decide(scores) == labels
        return right

    def cost_of_change(self, probabilities: Floats, reference: Floats) -> Floats:
        """For each photo, the chance of a right answer that is lost, if `reference` is calibrated."""
        kept = np.take_along_axis(reference, self.decide(probabilities)[:, None], 1)[:, 0]
        cost: Floats = self.confidence(reference) - kept
        return cost


TOP_CLASS = TopClass()
DECISIONS = {"classification": TOP_CLASS, "fewshot": TOP_CLASS}  # by the name of the task
