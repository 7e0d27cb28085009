"""Where TensorRT cannot run, ONNX Runtime gives a graph's answers, though not its speed."""

from dataclasses import replace

from edgekit.runtime.engines.base import EngineOptions, EngineUnavailable, ModelFile, Session
from edgekit.runtime.engines.onnx import OnnxRuntimeSession
from edgekit.runtime.measure.sensors import Board


def open_stand_in(file: ModelFile, options: EngineOptions, absence: EngineUnavailable) -> Session:
    if Board().jetson_linux:  # there, a missing TensorRT is a fault to mend
        raise absence
    return OnnxRuntimeSession(file, replace(options, exact=True))
