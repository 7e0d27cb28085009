"""OpenVINO on the CPU."""

from __future__ import annotations

from pathlib import Path
from threading import Lock

from ..arrays import Outputs, Pixels
from .base import FileRunner


class OpenVinoRunner(FileRunner):
    def __init__(self, graph: Path, threads: int, plain: bool) -> None:
        import openvino

        self.engine = f"OpenVINO {openvino.__version__.split('-')[0]}"
        # Left alone, OpenVINO computes in bf16 where it can, and answers would depend on the CPU.
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        if threads:
            config["INFERENCE_NUM_THREADS"] = str(threads)
        if plain:
            config["LP_TRANSFORMS_MODE"] = "NO"
        self._request = openvino.Core().compile_model(str(graph), "CPU", config).create_infer_request()
        self._busy = Lock()  # a request serves one caller at a time

    def execute(self, pixels: Pixels) -> Outputs:
        with self._busy:
            results = self._request.infer(pixels)
        return Outputs(*(results[name] for name in Outputs._fields))
