"""Which photos earlier runs trained and validated on. Each keeps its side in all runs that build on those."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit.runtime.arrays import Flags


@dataclass(frozen=True)
class Sides:
    """Each maps a digest of the file to the label that it had, so a renamed or moved photo is still known."""

    train: dict[str, str] = field(default_factory=dict)
    val: dict[str, str] = field(default_factory=dict)

    def __or__(self, later: "Sides") -> "Sides":
        """A photo that has ever trained can never validate again."""
        train = self.train | later.train
        return Sides(train, {key: label for key, label in (self.val | later.val).items() if key not in train})

    def of(self, digests: Sequence[str], paths: Sequence[str]) -> tuple[Flags, Flags]:
        """Which of these photos trained, and which validated. Older runs know only paths."""
        trained, validated = (
            np.array([digest in side or path in side for digest, path in zip(digests, paths, strict=True)], bool)
            for side in (self.train, self.val)
        )
        return trained, validated & ~trained
