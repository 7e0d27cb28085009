"""ONNX Runtime on the CPU."""

from __future__ import annotations

from ..arrays import Arrays
from ..threads import usable_cores
from .base import ModelFile, Session


class OnnxRuntimeSession(Session):
    def __init__(self, file: ModelFile, threads: int, plain: bool) -> None:
        import onnxruntime

        self.engine = f"ONNX Runtime {onnxruntime.__version__}"
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads or usable_cores()
        # Idle workers would otherwise spin on the cores that decode the next photos.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if plain:
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._session = onnxruntime.InferenceSession(str(file.path), options, providers=["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.takes_batches = self._session.get_inputs()[0].shape[0] != 1

    def run(self, feeds: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._session.run(self._outputs, feeds)))
