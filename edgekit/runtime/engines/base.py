"""What every engine offers. The base checks; a subclass executes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Callable, ClassVar, Mapping, Type

import numpy as np

from edgekit.runtime.arrays import INPUT, Arrays, Outputs, Pixels
from edgekit.runtime.errors import EdgekitError, first_line, missing_library

# Larger batches fall out of the CPU's caches and get slower.
BATCH_SIZE = 16


@dataclass(frozen=True)
class ModelFile:
    target: str
    path: Path
    precision: str = "fp32"
    weight_bits: int | None = None  # of an INT8 model
    plain: bool = False  # the form for other programs: one output and, for most engines, floats with the channels first


@dataclass(frozen=True)
class EngineOptions:
    """How to run a graph. Every engine receives all options, and reads those that it has."""

    threads: int = 0  # 0 means all cores
    exact: bool = False  # without integer kernels and accelerators, which gives what the graph means on any processor
    accelerator: str | None = None  # one of OpenVINO's devices or ONNX Runtime's providers; None is the CPU
    classes: int = 0  # how many prototypes a few-shot head will meet at first


DEFAULT_OPTIONS = EngineOptions()


class EngineUnavailable(EdgekitError):
    """This machine cannot run a target's engine at all."""


class BuildFailed(EdgekitError):
    """The engine cannot compile this graph, though it may take another precision."""


class Session(ABC):
    """One graph, loaded into an engine."""

    name: ClassVar[str]  # of the engine
    library: ClassVar[str]  # the module that holds it
    serves_threads: ClassVar[bool] = False  # several callers can compute at once
    builds_slowly: ClassVar[bool] = False  # the first load on a device takes minutes
    needs_vnni_for_8_bits: ClassVar[bool] = False  # on x86, sums of 8-bit products otherwise overflow
    has_accelerators: ClassVar[bool] = False
    plain_takes_floats: ClassVar[bool] = True
    exact_engine: ClassVar[Type[Session] | None] = None  # serves `EngineOptions.exact` in this one's place

    engine: str  # the name and version of what executes the graph
    stands_in_for: str | None = None  # what should execute it, if that is something else
    takes_batches = True  # a phone's model takes one photo

    @abstractmethod
    def __init__(self, file: ModelFile, options: EngineOptions) -> None: ...

    @classmethod
    def version(cls) -> str:
        """Raises `EngineUnavailable` unless the engine can run here."""
        try:
            return str(import_module(cls.library).__version__).split("-")[0]
        except ImportError as error:
            raise EngineUnavailable(missing_library(error)) from error

    @abstractmethod
    def run(self, feeds: Arrays) -> Arrays:
        """Inputs and outputs by name."""

    def without_transfers(self, feeds: Arrays) -> Callable[[], None] | None:
        """On an accelerator, a call that computes again on these inputs, and copies nothing."""
        return None

    @classmethod
    def gpu_memory_mb(cls) -> float | None:
        """What all programs use on the GPU, if the engine can tell."""
        return None

    def chosen_accelerator(self, wanted: str, present: Mapping[str, str]) -> str:
        """`present` maps the names that users may give to the engine's own."""
        for name, own in present.items():
            if wanted.lower() in (name.lower(), own.lower()):
                return own
        raise EdgekitError(f"{self.name} has no accelerator '{wanted}' here. It has: {', '.join(present)}.")


class Runner(ABC):
    """Pixels in, outputs out."""

    engine: str
    stands_in_for: str | None = None
    takes_batches = True  # whether the model file does; `run` always does

    @abstractmethod
    def execute(self, pixels: Pixels) -> Outputs:
        """Runs one batch: uint8 RGB [photos, height, width, 3]."""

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
    def __init__(self, session: Session, plain: bool = False) -> None:
        self._session, self._takes_floats = session, plain and session.plain_takes_floats
        self.engine, self.stands_in_for = session.engine, session.stands_in_for
        self.takes_batches = session.takes_batches

    def execute(self, pixels: Pixels) -> Outputs:
        if self.takes_batches or len(pixels) == 1:
            return Outputs.named(self._session.run(self._feeds(pixels)))
        return _joined([self.execute(photo[None]) for photo in pixels])

    def without_transfers(self, pixels: Pixels) -> Callable[[], None] | None:
        return self._session.without_transfers(self._feeds(pixels))

    def _feeds(self, pixels: Pixels) -> Arrays:
        return {INPUT: np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) if self._takes_floats else pixels}


def _joined(batches: list[Outputs]) -> Outputs:
    return Outputs(*(np.concatenate(parts) for parts in zip(*batches)))
