"""LiteRT's interpreter on the CPU."""

from __future__ import annotations

from threading import Lock

import numpy as np

from edgekit.runtime.arrays import Arrays
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Session
from edgekit.runtime.threads import usable_cores


class LiteRTSession(Session):
    name, library = "LiteRT", "ai_edge_litert"
    takes_batches = plain_takes_floats = False

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        self.engine = f"{self.name} {self.version()}"
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if options.exact else OpResolverType.AUTO
        interpreter = Interpreter(
            model_content=file.path.read_bytes(),
            num_threads=options.threads or usable_cores(),
            experimental_op_resolver_type=kernels,
        )
        self._run = interpreter.get_signature_runner()
        (self._input,) = self._run.get_input_details().values()
        self._grids = {name: output["quantization"] for name, output in self._run.get_output_details().items()}
        self._busy = Lock()  # an interpreter serves one caller at a time

    def run(self, feeds: Arrays) -> Arrays:
        if self._input["dtype"] == np.int8:  # the form for NPUs, which is integer from end to end
            feeds = {name: (pixels ^ 128).view(np.int8) for name, pixels in feeds.items()}
        with self._busy:
            results = self._run(**feeds)
        return {
            name: (results[name].astype(np.float32) - zero_point) * scale if scale else results[name]
            for name, (scale, zero_point) in self._grids.items()
        }
