"""LiteRT's interpreter on the CPU."""

from __future__ import annotations

from threading import Lock

from ..arrays import Arrays
from ..threads import usable_cores
from .base import ModelFile, Session


class LiteRTSession(Session):
    takes_batches = False

    def __init__(self, file: ModelFile, threads: int, plain: bool) -> None:
        import ai_edge_litert
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self.engine = f"LiteRT {ai_edge_litert.__version__}"
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if plain else OpResolverType.AUTO
        interpreter = Interpreter(
            model_content=file.path.read_bytes(),
            num_threads=threads or usable_cores(),
            experimental_op_resolver_type=kernels,
        )
        self._run = interpreter.get_signature_runner()
        self._busy = Lock()  # an interpreter serves one caller at a time

    def run(self, feeds: Arrays) -> Arrays:
        with self._busy:
            return dict(self._run(**feeds))
