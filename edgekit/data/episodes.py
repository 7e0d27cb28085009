"""Episodes: a few classes, with a few labelled photos and some queries of each."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Metric


@dataclass(frozen=True)
class Episodes:
    """Draws from the classes that have photos enough."""

    members: list[Indices]
    way: int
    shot: int
    queries: int  # of each class

    @classmethod
    def exactly(cls, labels: Indices, way: int, shot: int, queries: int) -> "Episodes":
        """Only the queries give way to small classes."""
        members = [rows for rows in by_class(labels) if len(rows) > shot]
        if len(members) < way:
            raise EdgekitError(
                f"{way}-way {shot}-shot episodes need {way} classes of {shot + 1} photos or more, and there are "
                f"{len(members)}. Add photos, or ask for fewer."
            )
        return cls(members, way, shot, min(queries, min(map(len, members)) - shot))

    @classmethod
    def at_most(cls, labels: Indices, way: int, shot: int, queries: int) -> "Episodes":
        """As large as most of the classes allow. A few small ones are left out, rather than shrink every episode."""
        sizes = sorted(map(len, by_class(labels)), reverse=True)
        size = min(shot + queries, sizes[min(max(3 * len(sizes) // 4, 1), len(sizes) - 1)])
        members = [rows for rows in by_class(labels) if len(rows) >= max(size, 2)]
        if len(members) < 2:
            raise EdgekitError("Episodes need two classes of two photos or more, in training and in validation.")
        size = max(size, 2)
        shot = min(shot, size - 1)
        return cls(members, min(way, len(members)), shot, size - shot)

    def draw(self, count: int, random: np.random.Generator) -> Indices:
        """Positions, [count, way, shot + queries]. Each class's support comes first."""
        size = self.shot + self.queries
        classes = [random.choice(len(self.members), self.way, replace=False) for _ in range(count)]
        return np.array([[random.choice(self.members[c], size, replace=False) for c in chosen] for chosen in classes])

    def accuracy(self, embeddings: Floats, metric: Metric, count: int, seed: int = 0) -> tuple[float, float]:
        """The mean over episodes in percent, and its 95% interval in points."""
        truth, scores = np.arange(self.way).repeat(self.queries), []
        for rows in self.draw(count, np.random.default_rng(seed)):
            prototypes = embeddings[rows[:, : self.shot]].mean(1)
            answers = TOP_CLASS.decide(metric(embeddings[rows[:, self.shot :].ravel()], prototypes))
            scores.append(100 * (answers == truth).mean())
        return round(float(np.mean(scores)), 2), round(1.96 * float(np.std(scores)) / math.sqrt(count), 2)
