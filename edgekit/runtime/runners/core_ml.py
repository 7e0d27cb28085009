"""Core ML, which runs on macOS alone. Elsewhere, a simulation of the package's program stands in."""

from __future__ import annotations

import logging
import sys

import numpy as np
from PIL import Image

from ..arrays import INPUT, Arrays
from .base import ModelFile, Session
from .core_ml_simulation import Simulation

LABEL, CLASS_PROBABILITIES = "classLabel", "classLabel_probs"


class CoreMLSession(Session):
    takes_batches = False

    def __init__(self, file: ModelFile, threads: int, plain: bool) -> None:
        logging.getLogger("coremltools").setLevel(logging.ERROR)  # on import, it lists all that it lacks here
        import coremltools

        native = sys.platform == "darwin" and not plain
        self._model = coremltools.models.MLModel(str(file.path.parent), skip_model_load=not native)
        self._program = Simulation(self._model)
        self.engine = "Core ML" if native else "a NumPy simulation of the package"
        self.stands_in_for = None if native else "Core ML"

    def run(self, feeds: Arrays) -> Arrays:
        if self.stands_in_for:
            return self._program.run(feeds[INPUT].transpose(0, 3, 1, 2).astype(np.float32))
        results = self._model.predict({INPUT: Image.fromarray(feeds[INPUT][0])})
        outputs = {"embedding": np.asarray(results["embedding"], np.float32)}
        if self._program.labels:
            by_name = results[CLASS_PROBABILITIES]
            outputs["probabilities"] = np.array([[by_name[label] for label in self._program.labels]], np.float32)
        return outputs
