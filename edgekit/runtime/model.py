"""What a `Predictor` needs: a bundle or, where torch is installed, a run."""

from __future__ import annotations

from abc import ABC, abstractmethod

from .photos import Preprocessing
from .runners import Runner
from .support import Scorer, SupportRunner
from .unknown import UnknownRule


class Model(ABC):
    classes: list[str]
    seen_classes: list[str]  # in training or validation, so of no use for testing on new classes
    preprocessing: Preprocessing
    unknown: UnknownRule
    graph_suffices: bool  # false where some classes are data

    @abstractmethod
    def open_encoder(self, threads: int = 0, plain: bool = False) -> Runner:
        """The graph alone. A few-shot model's gives no probabilities."""

    @abstractmethod
    def open_scorer(self, threads: int = 0, plain: bool = False) -> Scorer: ...

    def open_runner(self, threads: int = 0, plain: bool = False) -> Runner:
        encoder = self.open_encoder(threads, plain)
        return encoder if self.graph_suffices else SupportRunner(encoder, self.open_scorer(threads, plain))
