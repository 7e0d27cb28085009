"""Core ML, which runs on macOS alone."""

from __future__ import annotations

import sys
from typing import Any, List

import numpy as np
from PIL import Image

from edgekit.runtime.arrays import INPUT, Arrays
from edgekit.runtime.engines.base import EngineOptions, EngineUnavailable, ModelFile, Session

LABEL, CLASS_PROBABILITIES = "classLabel", "classLabel_probs"


class CoreMLSession(Session):
    name, library = "Core ML", "coremltools"
    takes_batches = plain_takes_floats = False

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        self.engine = f"{self.name} (coremltools {self.version()})"
        import coremltools

        units = coremltools.ComputeUnit.CPU_ONLY if options.exact else coremltools.ComputeUnit.ALL
        self._model = coremltools.models.MLModel(str(file.path.parent), compute_units=units)
        self._labels = class_labels(self._model.get_spec())

    @classmethod
    def version(cls) -> str:
        if sys.platform != "darwin":
            raise EngineUnavailable("Core ML runs on macOS alone. Copy the bundle to a Mac, and run it there.")
        return super().version()

    def run(self, feeds: Arrays) -> Arrays:
        results = self._model.predict({INPUT: Image.fromarray(feeds[INPUT][0])})
        outputs = {name: np.asarray(results[name], np.float32) for name in results.keys() & {"embedding"}}
        if self._labels:
            by_name = results[CLASS_PROBABILITIES]
            outputs["probabilities"] = np.array([[by_name[label] for label in self._labels]], np.float32)
        return outputs


def class_labels(spec: Any) -> List[str]:
    """The class names of a package's program, in the order of its outputs. A few-shot model has none."""
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    classifiers = [operation for operation in block.operations if operation.type == "classify"]
    if not classifiers:
        return []
    names = classifiers[0].inputs["classes"].arguments[0].value.immediateValue.list.values
    return [name.immediateValue.tensor.strings.values[0] for name in names]
