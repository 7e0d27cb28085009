"""Accuracy on validation photos."""

import math
from dataclasses import dataclass

from edgekit.runtime.arrays import Flags


@dataclass(frozen=True)
class Validation:
    top1: float  # percent
    correct: Flags | None = None  # for each photo; None where accuracy is a mean over episodes

    @classmethod
    def of(cls, correct: Flags) -> "Validation":
        return cls(round(100 * float(correct.mean()), 2), correct)

    def clearly_beats(self, rival: "Validation", standard_errors: float = 1) -> bool:
        """Wins on more photos than it loses, by over so many standard errors of that difference."""
        if self.correct is None or rival.correct is None:
            return False
        wins, losses = int((self.correct & ~rival.correct).sum()), int((~self.correct & rival.correct).sum())
        return wins - losses > standard_errors * math.sqrt(wins + losses)
