"""TensorRT on an NVIDIA GPU."""

from __future__ import annotations

from functools import lru_cache
from threading import Lock
from typing import Any, Callable

import numpy as np

from edgekit.runtime.arrays import HEAD_INPUTS, INPUT, Arrays
from edgekit.runtime.engines.base import BATCH_SIZE, EngineOptions, EngineUnavailable, ModelFile, Session
from edgekit.runtime.engines.onnx import OnnxRuntimeSession
from edgekit.runtime.engines.trt.building import load_engine
from edgekit.runtime.engines.trt.cuda import Buffer, CudaError, Gpu, Stream
from edgekit.runtime.errors import EdgekitError, first_line


@lru_cache(maxsize=None)
def find_tensorrt() -> tuple[Any, Gpu]:
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        raise EngineUnavailable(
            f"TensorRT does not load ({first_line(error)}). On a Jetson, install python3-libnvinfer with apt, and "
            "create any virtual environment with --system-site-packages. Elsewhere, run: pip install tensorrt"
        ) from error
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < (8, 5):
        raise EngineUnavailable(
            f"TensorRT {tensorrt.__version__} is too old. Upgrade to 8.5 (JetPack 5.1) or later, "
            "or use `export --plain` with trtexec."
        )
    try:
        return tensorrt, Gpu()
    except (OSError, CudaError) as error:
        raise EngineUnavailable(f"TensorRT finds no GPU: {first_line(error)} Check the NVIDIA driver.") from error


class TensorRTSession(Session):
    """Loads or builds an engine at the first call, and a larger one if a batch outgrows it."""

    name, library = "TensorRT", "tensorrt"
    builds_slowly = True
    exact_engine = OnnxRuntimeSession

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        self._file = file
        # With room for as many classes again, enrolling does not have to wait for a new engine.
        self._least_capacities = {INPUT: BATCH_SIZE, HEAD_INPUTS[1]: _power_of_two(max(2 * options.classes, 64))}
        self._trt, self._gpu = find_tensorrt()
        self.engine = f"{self.name} {self.version()}"
        self._loaded: _Execution | None = None
        self._busy = Lock()  # the buffers serve one caller at a time

    @classmethod
    def version(cls) -> str:
        trt, gpu = find_tensorrt()
        return f"{trt.__version__} on {gpu.name}"

    @classmethod
    def gpu_memory_mb(cls) -> float:
        return find_tensorrt()[1].used_bytes() / 1e6

    @staticmethod
    def plan_of(file: ModelFile) -> bytes:
        """The engine that a session starts with, as TensorRT serializes it."""
        trt, gpu = find_tensorrt()
        with gpu.current():
            return load_engine(trt, file, {INPUT: BATCH_SIZE}, gpu.identity)[1]

    def run(self, feeds: Arrays) -> Arrays:
        with self._busy, self._gpu.current():
            return self._execution_for(feeds).run(feeds)

    def without_transfers(self, feeds: Arrays) -> Callable[[], None]:
        def compute() -> None:
            with self._busy, self._gpu.current():
                self._execution_for(feeds).compute(feeds)

        return compute

    def _execution_for(self, feeds: Arrays) -> _Execution:
        known = self._loaded.capacities if self._loaded else self._least_capacities
        if self._loaded is None or any(len(array) > known[name] for name, array in feeds.items()):
            capacities = {name: max(known.get(name, 1), _power_of_two(len(array))) for name, array in feeds.items()}
            self._loaded = None  # frees the smaller engine first
            engine, _ = load_engine(self._trt, self._file, capacities, self._gpu.identity)
            self._loaded = _Execution(self._gpu, engine, feeds, capacities)
        return self._loaded


def _power_of_two(count: int) -> int:
    """Rounding up to these keeps the number of engines small."""
    return 1 << (count - 1).bit_length()


class _Execution:
    """An engine with buffers for its largest batch, and CUDA graphs for the shapes in use."""

    def __init__(self, gpu: Gpu, engine: Any, feeds: Arrays, capacities: dict[str, int]) -> None:
        self.capacities, self._engine, self._stream = capacities, engine, Stream(gpu)
        self._context = engine.create_execution_context()
        if self._context is None:
            raise EdgekitError("TensorRT has no room for this engine. Free some GPU memory, or use a smaller batch.")
        self._dtypes = {
            name: np.dtype(np.float32) for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        }
        self._dtypes.update({name: array.dtype for name, array in feeds.items()})
        self._buffers: dict[str, Buffer] = {}
        largest = self._set_shapes({name: (capacities[name], *array.shape[1:]) for name, array in feeds.items()})
        for name, shape in largest.items():
            self._buffers[name] = Buffer(gpu, int(np.prod(shape)) * self._dtypes[name].itemsize)
            self._context.set_tensor_address(name, self._buffers[name].on_device.value)
        self._inputs: Arrays = {}
        self._outputs: Arrays = {}
        self._replays: dict[bool, Callable[[], None] | None] = {}  # with transfers or not

    def run(self, feeds: Arrays) -> Arrays:
        is_new = self._reshape(feeds)
        for name, array in feeds.items():
            np.copyto(self._inputs[name], array)
        # TensorRT sets itself up for new shapes in the first enqueue, which therefore cannot be recorded.
        self._launch(transfers=True, replay=not is_new)
        return {name: view.copy() for name, view in self._outputs.items()}

    def compute(self, feeds: Arrays) -> None:
        if not self._has_shapes_of(feeds):
            self.run(feeds)
        self._launch(transfers=False, replay=True)

    def _has_shapes_of(self, feeds: Arrays) -> bool:
        return bool(self._inputs) and all(self._inputs[name].shape == array.shape for name, array in feeds.items())

    def _reshape(self, feeds: Arrays) -> bool:
        if self._has_shapes_of(feeds):
            return False
        self._replays.clear()  # they hold the context's state for the old shapes
        shapes = self._set_shapes({name: array.shape for name, array in feeds.items()})
        self._outputs = {name: self._buffers[name].view(shape, self._dtypes[name]) for name, shape in shapes.items()}
        self._inputs = {name: self._outputs.pop(name) for name in feeds}
        return True

    def _set_shapes(self, inputs: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of all inputs and outputs."""
        for name, shape in inputs.items():
            if not self._context.set_input_shape(name, shape):
                raise EdgekitError(f"The TensorRT engine cannot take '{name}' of shape {list(shape)}.")
        return {name: tuple(self._context.get_tensor_shape(name)) for name in self._dtypes}

    def _launch(self, transfers: bool, replay: bool) -> None:
        if replay and transfers not in self._replays:
            self._replays[transfers] = self._stream.captured(lambda: self._enqueue(transfers))
        recorded = self._replays.get(transfers)
        if recorded:
            recorded()
        else:
            self._enqueue(transfers)
        self._stream.wait()

    def _enqueue(self, transfers: bool) -> None:
        for name, view in self._inputs.items() if transfers else ():
            self._stream.upload(self._buffers[name], view.nbytes)
        if not self._context.execute_async_v3(self._stream.handle.value):
            raise CudaError("TensorRT failed to run the engine. Free some GPU memory, and try again.")
        for name, view in self._outputs.items() if transfers else ():
            self._stream.download(self._buffers[name], view.nbytes)
