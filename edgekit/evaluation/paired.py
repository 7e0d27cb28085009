"""Two models on the same photos. Only the photos on which they differ say which is better."""

import math
from typing import NamedTuple

from edgekit.evaluation.statistics import is_significant
from edgekit.runtime.arrays import Flags


class Paired(NamedTuple):
    photos: int
    fixed: int  # wrong before, and right now
    broken: int

    @classmethod
    def of(cls, was_right: Flags, is_right: Flags) -> "Paired":
        return cls(len(was_right), int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum()))

    @property
    def change(self) -> float:
        """In points."""
        return round(100 * (self.fixed - self.broken) / self.photos, 2)

    @property
    def bounds95(self) -> tuple[float, float]:
        """Agresti and Min's interval (2005), which adds half a photo to each of the four outcomes."""
        count, fixed, broken = self.photos + 2, self.fixed + 0.5, self.broken + 0.5
        centre, half = (
            (fixed - broken) / count,
            1.96 * math.sqrt(fixed + broken - (fixed - broken) ** 2 / count) / count,
        )
        return round(100 * max(centre - half, -1), 2), round(100 * min(centre + half, 1), 2)

    def is_regression(self, comparisons: int = 1) -> bool:
        """McNemar's exact test at 5%, two-sided, when the worst of so many `comparisons` is looked at."""
        return is_significant(self.broken, self.broken + self.fixed, 0.5, 2 * comparisons)
