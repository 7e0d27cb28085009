"""What a `Predictor` needs: a bundle or, where torch is installed, a run."""

from __future__ import annotations

from abc import ABC, abstractmethod

from edgekit.runtime.engines.base import DEFAULT_OPTIONS, EngineOptions, Runner
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.scoring.decision import TopClass
from edgekit.runtime.scoring.support import Scorer, SupportRunner
from edgekit.runtime.scoring.unknown import UnknownRule


class Model(ABC):
    classes: list[str]
    seen_classes: list[str]  # in training or validation, so of no use for testing on new classes
    preprocessing: Preprocessing
    decision: TopClass
    unknown: UnknownRule
    has_prototype_classes: bool  # whether some classes exist only as prototypes, which the graph knows nothing of
    serves_threads = False  # whether several callers can compute at once

    @abstractmethod
    def open_encoder(self, options: EngineOptions = DEFAULT_OPTIONS) -> Runner:
        """The graph alone. A few-shot model's gives no probabilities."""

    @abstractmethod
    def open_scorer(self, options: EngineOptions = DEFAULT_OPTIONS) -> Scorer: ...

    def learned_photos(self) -> set[str]:
        """The digests of the photos that it trained on. Empty if it does not know them."""
        return set()

    def open_runner(self, options: EngineOptions = DEFAULT_OPTIONS) -> Runner:
        """The graph and, where classes are prototypes, their scoring."""
        encoder = self.open_encoder(options)
        return SupportRunner(encoder, self.open_scorer(options)) if self.has_prototype_classes else encoder
