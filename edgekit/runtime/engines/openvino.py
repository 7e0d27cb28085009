"""OpenVINO."""

from __future__ import annotations

from threading import Lock

from edgekit.runtime.arrays import Arrays
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Session


class OpenVinoSession(Session):
    name, library = "OpenVINO", "openvino"
    needs_vnni_for_8_bits = has_accelerators = True

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        self.engine = f"{self.name} {self.version()}"
        import openvino

        core, device = openvino.Core(), "CPU"
        if options.accelerator:
            devices = core.available_devices  # several of one kind are numbered, as GPU.0 and GPU.1
            present = {**{name.partition(".")[0]: name for name in reversed(devices)}, **dict(zip(devices, devices))}
            device = self.chosen_accelerator(options.accelerator, present)
            self.engine += f" on {device}"
        model, config = core.read_model(str(file.path)), {"PERFORMANCE_HINT": "LATENCY"}
        if device == "CPU":
            config["INFERENCE_PRECISION_HINT"] = "f32"  # or it computes in bf16 where it can, and answers would vary
            config.update({"INFERENCE_NUM_THREADS": str(options.threads)} if options.threads else {})
            config.update({"LP_TRANSFORMS_MODE": "NO"} if options.exact else {})
        elif len(model.inputs) == 1:  # an NPU takes only fixed shapes, and a GPU is faster on them
            model.reshape([1, *(side.get_length() for side in list(model.input().partial_shape)[1:])])
            self.takes_batches = False
        compiled = core.compile_model(model, device, config)
        self._request = compiled.create_infer_request()
        self._outputs = {name: index for index, output in enumerate(compiled.outputs) for name in output.get_names()}
        self._busy = Lock()  # a request serves one caller at a time

    def run(self, feeds: Arrays) -> Arrays:
        with self._busy:
            results = self._request.infer(feeds)
        return {name: results[index] for name, index in self._outputs.items()}
