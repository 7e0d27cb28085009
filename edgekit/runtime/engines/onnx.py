"""ONNX Runtime on the CPU."""

from __future__ import annotations

from edgekit.runtime.arrays import Arrays
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Session
from edgekit.runtime.threads import usable_cores


class OnnxRuntimeSession(Session):
    name, library = "ONNX Runtime", "onnxruntime"
    serves_threads = needs_vnni_for_8_bits = True

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        self.engine = f"{self.name} {self.version()}"
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 3
        settings.intra_op_num_threads = options.threads or usable_cores()
        # Idle workers would otherwise spin on the cores that decode the next photos.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if options.exact:
            settings.add_session_config_entry("session.disable_quant_qdq", "1")
        self._session = onnxruntime.InferenceSession(str(file.path), settings, providers=["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.inputs = self._session.get_inputs()
        self.takes_batches = self.inputs[0].shape[:1] != [1]

    def run(self, feeds: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._session.run(self._outputs, feeds)))
