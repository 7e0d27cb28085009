"""A CUDA driver on host memory, and a TensorRT on ONNX Runtime. Work on a stream happens only when it is awaited."""

import ctypes
from collections import Counter
from enum import IntEnum
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime

# The driver's functions that edgekit may call, each with the number of arguments that cuda.h declares.
_ARGUMENT_COUNTS = {
    "cuCtxPopCurrent_v2": 1,
    "cuCtxPushCurrent_v2": 1,
    "cuDeviceGet": 2,
    "cuDeviceGetAttribute": 3,
    "cuDeviceGetName": 3,
    "cuDevicePrimaryCtxRetain": 2,
    "cuDriverGetVersion": 1,
    "cuGetErrorName": 2,
    "cuGraphDestroy": 1,
    "cuGraphExecDestroy": 1,
    "cuGraphInstantiateWithFlags": 3,
    "cuGraphLaunch": 2,
    "cuInit": 1,
    "cuMemAlloc_v2": 2,
    "cuMemFreeHost": 1,
    "cuMemFree_v2": 1,
    "cuMemGetInfo_v2": 2,
    "cuMemHostAlloc": 3,
    "cuMemcpyDtoHAsync_v2": 4,
    "cuMemcpyHtoDAsync_v2": 4,
    "cuStreamBeginCapture_v2": 2,
    "cuStreamCreate": 2,
    "cuStreamDestroy_v2": 1,
    "cuStreamEndCapture": 2,
    "cuStreamSynchronize": 1,
}


class SimulatedDriver:
    def __init__(self, name="Orin", can_capture=True, lacks_int8=False):
        self.name, self.can_capture, self.lacks_int8 = name, can_capture, lacks_int8
        self.calls, self.memory, self.queue, self.graphs, self.capturing = Counter(), {}, [], [None], False

    def __getattr__(self, function):
        if function not in _ARGUMENT_COUNTS:
            raise AttributeError(f"undefined symbol: {function}")

        def call(*arguments):
            assert len(arguments) == _ARGUMENT_COUNTS[function]
            self.calls[function] += 1
            # A result's pointer becomes the object behind it, and any other ctypes value a plain one.
            values = [
                getattr(a, "_obj", getattr(a, "value", a)) if not isinstance(a, ctypes.Array) else a for a in arguments
            ]
            getattr(type(self), f"_{function}", lambda *_: None)(self, *values)
            return 0

        return call

    def _cuDeviceGetName(self, buffer, *_):
        buffer.value = self.name.encode()

    def _cuMemAlloc_v2(self, result, size, *_):
        block = ctypes.create_string_buffer(b"\xff" * size, size)
        result.value = ctypes.addressof(block)
        self.memory[result.value] = block

    def _cuMemGetInfo_v2(self, free, total):
        total.value = 8 << 30
        free.value = total.value - sum(map(len, self.memory.values()))

    def _cuMemFree_v2(self, address):
        del self.memory[address]

    def _cuMemcpyHtoDAsync_v2(self, to, source, size, _):
        assert size <= min(len(self.memory[to]), len(self.memory[source]))
        self.queue.append(lambda: ctypes.memmove(to, source, size))

    _cuMemHostAlloc, _cuMemFreeHost, _cuMemcpyDtoHAsync_v2 = _cuMemAlloc_v2, _cuMemFree_v2, _cuMemcpyHtoDAsync_v2

    def _cuStreamSynchronize(self, _):
        while self.queue:
            self.queue.pop(0)()

    def _cuStreamBeginCapture_v2(self, *_):
        self.capturing = True

    def _cuStreamEndCapture(self, _, graph):
        graph.value, self.capturing = len(self.graphs), False
        self.graphs.append(self.queue)
        self.queue = []

    def _cuGraphInstantiateWithFlags(self, executable, graph, _):
        executable.value = graph

    def _cuGraphLaunch(self, executable, _):
        self.queue += self.graphs[executable]


class _Context:
    def __init__(self, session, driver):
        self._session, self._driver, self._shapes, self._addresses, self._warm = session, driver, {}, {}, False
        self._dtypes = {i.name: np.uint8 if "uint8" in i.type else np.float32 for i in session.get_inputs()}

    def set_input_shape(self, name, shape):
        self._shapes[name], self._warm = shape, False
        return True

    def get_tensor_shape(self, name):
        zeros = {key: np.zeros(shape, self._dtypes[key]) for key, shape in self._shapes.items()}
        return self._shapes.get(name) or self._session.run([name], zeros)[0].shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def execute_async_v3(self, _):
        assert self._warm or not self._driver.capturing
        shapes, self._warm = dict(self._shapes), True

        def view(name, shape, dtype):
            return np.frombuffer(self._driver.memory[self._addresses[name]], dtype, np.prod(shape)).reshape(shape)

        def compute():
            results = self._session.run(None, {n: view(n, shape, self._dtypes[n]) for n, shape in shapes.items()})
            for output, result in zip(self._session.get_outputs(), results, strict=True):
                view(output.name, result.shape, np.float32)[:] = result

        self._driver.queue.append(compute)
        return self._driver.can_capture or not self._driver.capturing


def simulated_tensorrt(version, driver):
    """Its "engine" is the ONNX file. Version 11 lacks the flags that the real one lacks."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")

    def parser_for(network, _):
        def parse(graph):
            inputs = onnxruntime.InferenceSession(graph, options).get_inputs()
            network.graph, network.num_inputs, network.get_input = graph, len(inputs), inputs.__getitem__
            return True

        return SimpleNamespace(parse=parse)

    def build(network, _):
        driver.calls["build"] += 1
        return None if driver.lacks_int8 and b"QuantizeLinear" in network.graph else network.graph

    def deserialize(plan):
        session = onnxruntime.InferenceSession(plan, options)
        names = [tensor.name for tensor in (*session.get_inputs(), *session.get_outputs())]
        return SimpleNamespace(
            num_io_tensors=len(names),
            get_tensor_name=names.__getitem__,
            create_execution_context=lambda: _Context(session, driver),
        )

    trt, old = ModuleType("tensorrt"), not version.startswith("11")
    builder = Mock(build_serialized_network=build)
    builder.create_builder_config().create_timing_cache().serialize.return_value = b"timings"
    trt.__version__, trt.Logger, trt.MemoryPoolType, trt.OnnxParser = version, Mock(), Mock(), parser_for
    trt.Builder, trt.Runtime = lambda _: builder, lambda _: SimpleNamespace(deserialize_cuda_engine=deserialize)
    trt.BuilderFlag = IntEnum("BuilderFlag", "TF32 FP16 INT8" if old else "TF32")
    trt.NetworkDefinitionCreationFlag = IntEnum("Creation", "EXPLICIT_BATCH" if old else "STRONGLY_TYPED")
    return trt
