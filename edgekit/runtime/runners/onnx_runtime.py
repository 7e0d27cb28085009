"""ONNX Runtime on the CPU."""

from __future__ import annotations

from pathlib import Path

from ..arrays import Outputs, Pixels
from ..photos import usable_cores
from .base import FileRunner

INPUT = "pixels"


class OnnxRuntimeRunner(FileRunner):
    def __init__(self, graph: Path, threads: int, plain: bool) -> None:
        import onnxruntime

        self.engine = f"ONNX Runtime {onnxruntime.__version__}"
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads or usable_cores()
        # Idle workers would otherwise spin on the cores that decode the next photos.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if plain:
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])

    def execute(self, pixels: Pixels) -> Outputs:
        return Outputs(*self._session.run(Outputs._fields, {INPUT: pixels}))


class TensorRTStandIn(OnnxRuntimeRunner):
    """Gives a TensorRT-ready graph's answers, not TensorRT's speed."""

    stands_in_for = "TensorRT"
