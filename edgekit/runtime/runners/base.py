"""What every engine offers. The base checks; a subclass executes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from ..arrays import Outputs, Pixels
from ..errors import EdgekitError

# Larger batches fall out of the CPU's caches and get slower.
BATCH_SIZE = 16


class Runner(ABC):
    engine: str  # name and version of what really executes the model
    stands_in_for: str | None = None  # the target's own engine, when this is not it

    @abstractmethod
    def execute(self, pixels: Pixels) -> Outputs:
        """Runs one batch: uint8 RGB [photos, size, size, 3]."""

    def run(self, pixels: Pixels) -> Outputs:
        outputs = self.execute(pixels)
        if not np.isfinite(outputs.probabilities).all():
            raise EdgekitError(f"The model returned NaN on {self.engine}. Export it with --precision fp32.")
        return outputs

    def run_all(self, pixels: Pixels) -> Outputs:
        """Runs any number of photos, a batch at a time."""
        batches = [self.run(pixels[i : i + BATCH_SIZE]) for i in range(0, len(pixels), BATCH_SIZE)]
        return Outputs(*(np.concatenate(parts) for parts in zip(*batches)))

    @property
    def description(self) -> str:
        return f"{self.engine}, standing in for {self.stands_in_for}" if self.stands_in_for else self.engine


class FileRunner(Runner):
    @abstractmethod
    def __init__(self, graph: Path, threads: int, plain: bool) -> None:
        """Loads a model file. `threads` 0 means all cores.

        `plain` turns off the engine's integer kernels, which gives what the graph means on any processor.
        """
