"""OpenVINO on the CPU."""

from __future__ import annotations

from threading import Lock

from edgekit.runtime.arrays import Arrays
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Session


class OpenVinoSession(Session):
    name, library = "OpenVINO", "openvino"
    needs_vnni_for_8_bits = True

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        self.engine = f"{self.name} {self.version()}"
        import openvino

        # Left alone, OpenVINO computes in bf16 where it can, and answers would depend on the CPU.
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        if options.threads:
            config["INFERENCE_NUM_THREADS"] = str(options.threads)
        if options.exact:
            config["LP_TRANSFORMS_MODE"] = "NO"
        compiled = openvino.Core().compile_model(str(file.path), "CPU", config)
        self._request = compiled.create_infer_request()
        self._outputs = {name: index for index, output in enumerate(compiled.outputs) for name in output.get_names()}
        self._busy = Lock()  # a request serves one caller at a time

    def run(self, feeds: Arrays) -> Arrays:
        with self._busy:
            results = self._request.infer(feeds)
        return {name: results[index] for name, index in self._outputs.items()}
