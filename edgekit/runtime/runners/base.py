"""What every engine offers. The base checks; a subclass executes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import numpy as np

from ..arrays import INPUT, Arrays, Outputs, Pixels
from ..errors import EdgekitError, first_line

# Larger batches fall out of the CPU's caches and get slower.
BATCH_SIZE = 16


@dataclass(frozen=True)
class ModelFile:
    target: str
    path: Path
    precision: str = "fp32"
    weight_bits: int | None = None  # of an INT8 model

    @property
    def may_saturate(self) -> bool:
        """On x86 without VNNI. The other engines widen before they add."""
        return self.weight_bits == 8 and self.target in ("onnx", "openvino")


class Session(ABC):
    """One graph, loaded into an engine."""

    engine: str  # name and version of what really executes it
    stands_in_for: str | None = None  # the target's own engine, when this is not it
    takes_batches = True  # a phone's model takes one photo

    @abstractmethod
    def __init__(self, file: ModelFile, threads: int, plain: bool) -> None:
        """`threads` 0 means all cores.

        `plain` turns off the engine's integer kernels, which gives what the graph means on any processor.
        """

    @abstractmethod
    def run(self, feeds: Arrays) -> Arrays:
        """Inputs and outputs by name."""

    def without_transfers(self, feeds: Arrays) -> Callable[[], None] | None:
        """On an accelerator, a call that computes again on these inputs, and copies nothing."""
        return None


class Runner(ABC):
    """Pixels in, outputs out."""

    engine: str
    stands_in_for: str | None = None

    @abstractmethod
    def execute(self, pixels: Pixels) -> Outputs:
        """Runs one batch: uint8 RGB [photos, size, size, 3]."""

    def without_transfers(self, pixels: Pixels) -> Callable[[], None] | None:
        return None

    def run(self, pixels: Pixels) -> Outputs:
        try:
            outputs = self.execute(pixels)
        except (EdgekitError, MemoryError):
            raise
        except Exception as error:  # each engine raises its own kinds
            raise EdgekitError(
                f"{self.engine} cannot run the model ({first_line(error)}). If its manifest was edited, restore it."
            ) from error
        if not all(np.isfinite(output).all() for output in outputs):
            raise EdgekitError(f"The model returned NaN on {self.engine}. Export it with --precision fp32.")
        return outputs

    def run_all(self, pixels: Pixels) -> Outputs:
        """Runs any number of photos, a batch at a time."""
        return _joined([self.run(pixels[i : i + BATCH_SIZE]) for i in range(0, len(pixels), BATCH_SIZE)])


class GraphRunner(Runner):
    def __init__(self, session: Session) -> None:
        self._session = session
        self.engine, self.stands_in_for = session.engine, session.stands_in_for

    def execute(self, pixels: Pixels) -> Outputs:
        if self._session.takes_batches or len(pixels) == 1:
            return Outputs.named(self._session.run({INPUT: pixels}))
        return _joined([self.execute(photo[None]) for photo in pixels])

    def without_transfers(self, pixels: Pixels) -> Callable[[], None] | None:
        return self._session.without_transfers({INPUT: pixels})


def _joined(batches: list[Outputs]) -> Outputs:
    return Outputs(*(np.concatenate(parts) for parts in zip(*batches)))
