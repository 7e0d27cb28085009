"""ONNX Runtime."""

from __future__ import annotations

from edgekit.runtime.arrays import Arrays
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Session
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.threads import usable_cores

_CPU, _SUFFIX = "CPUExecutionProvider", "ExecutionProvider"


class OnnxRuntimeSession(Session):
    name, library = "ONNX Runtime", "onnxruntime"
    serves_threads = needs_vnni_for_8_bits = has_accelerators = True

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
        provider = _CPU
        if options.accelerator:
            # Azure's provider calls a web service, and computes nothing.
            present = {
                name[: -len(_SUFFIX)]: name for name in onnxruntime.get_available_providers() if "Azure" not in name
            }
            provider = self.chosen_accelerator(options.accelerator, present)
            self.engine += f" on {provider[: -len(_SUFFIX)]}"
        self._session = onnxruntime.InferenceSession(str(file.path), settings, providers=[provider], enable_fallback=0)
        self._session.disable_fallback()
        if self._session.get_providers()[0] != provider:  # one whose libraries are missing is dropped with a warning
            raise EdgekitError(f"{provider} is installed, but does not start. Check its driver and libraries.")
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.inputs = self._session.get_inputs()
        self.takes_batches = self.inputs[0].shape[:1] != [1]

    def run(self, feeds: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._session.run(self._outputs, feeds)))
