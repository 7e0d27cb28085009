"""LiteRT's interpreter on the CPU."""

from __future__ import annotations

from threading import Lock

from edgekit.runtime.arrays import Arrays
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Session
from edgekit.runtime.threads import usable_cores


class LiteRTSession(Session):
    name, library = "LiteRT", "ai_edge_litert"
    takes_batches = False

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
        self._busy = Lock()  # an interpreter serves one caller at a time

    def run(self, feeds: Arrays) -> Arrays:
        with self._busy:
            return dict(self._run(**feeds))
