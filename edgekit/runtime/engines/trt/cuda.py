"""The few calls of the CUDA driver that running an engine needs. Through ctypes, so a device installs nothing."""

from __future__ import annotations

import ctypes
import sys
import weakref
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Callable, Iterator

import numpy as np

from edgekit.runtime.errors import EdgekitError

# From cuda.h.
_MULTIPROCESSOR_COUNT, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76
_STREAM_NON_BLOCKING, _CAPTURE_THREAD_LOCAL = 1, 1


class CudaError(EdgekitError):
    pass


def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


class Gpu:
    """The first visible GPU. Raises `OSError` without a driver, and `CudaError` without a GPU."""

    def __init__(self) -> None:
        self._driver = _load_driver()
        self.call("cuInit", 0)
        device, name = self.create("cuDeviceGet", c_int, 0), ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), device)
        self.name = name.value.decode()
        attributes = (_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _MULTIPROCESSOR_COUNT)
        numbers = [self.create("cuDeviceGetAttribute", c_int, attribute, device) for attribute in attributes]
        numbers.append(self.create("cuDriverGetVersion", c_int))
        self.identity = [self.name, *(number.value for number in numbers)]  # every Orin has the same name
        self._context = self.create("cuDevicePrimaryCtxRetain", c_void_p, device)

    def call(self, function: str, *arguments: object) -> None:
        status = getattr(self._driver, function)(*arguments)
        if status:
            name = c_char_p()
            self._driver.cuGetErrorName(status, byref(name))
            raise CudaError(f"The GPU reports {(name.value or b'an error').decode()} in {function}.")

    def create(self, function: str, kind: Any, *arguments: object) -> Any:
        """Calls a function that returns its result through its first argument."""
        result = kind()
        self.call(function, byref(result), *arguments)
        return result

    @contextmanager
    def current(self) -> Iterator[None]:
        """Contexts belong to threads, and the program around us may have its own."""
        self.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.create("cuCtxPopCurrent_v2", c_void_p)

    def used_bytes(self) -> int:
        total = c_size_t()
        with self.current():
            free = self.create("cuMemGetInfo_v2", c_size_t, byref(total))
        return total.value - int(free.value)

    def free_with(self, owner: object, function: str, handle: object) -> None:
        def free() -> None:
            with suppress(CudaError), self.current():  # after a fault, the context refuses every call
                self.call(function, handle)

        weakref.finalize(owner, free).atexit = False


class Buffer:
    """Device memory, with pinned host memory of the same size."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.on_device = gpu.create("cuMemAlloc_v2", c_uint64, c_size_t(size))
        gpu.free_with(self, "cuMemFree_v2", self.on_device)
        self.on_host = gpu.create("cuMemHostAlloc", c_void_p, c_size_t(size), 0)
        gpu.free_with(self, "cuMemFreeHost", self.on_host)
        self._bytes = memoryview((ctypes.c_char * size).from_address(self.on_host.value))

    def view(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """An array over the start of the host memory, valid as long as this buffer."""
        return np.frombuffer(self._bytes, dtype, int(np.prod(shape))).reshape(shape)


class Stream:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.handle = gpu.create("cuStreamCreate", c_void_p, _STREAM_NON_BLOCKING)
        gpu.free_with(self, "cuStreamDestroy_v2", self.handle)

    def upload(self, buffer: Buffer, size: int) -> None:
        self._gpu.call("cuMemcpyHtoDAsync_v2", buffer.on_device, buffer.on_host, c_size_t(size), self.handle)

    def download(self, buffer: Buffer, size: int) -> None:
        self._gpu.call("cuMemcpyDtoHAsync_v2", buffer.on_host, buffer.on_device, c_size_t(size), self.handle)

    def wait(self) -> None:
        self._gpu.call("cuStreamSynchronize", self.handle)

    def captured(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """One launch that replays all that `enqueue` puts on the stream; None if some of it cannot be recorded."""
        gpu, handle, graph = self._gpu, self.handle, c_void_p()
        gpu.call("cuStreamBeginCapture_v2", handle, _CAPTURE_THREAD_LOCAL)
        try:
            try:
                enqueue()
            finally:
                gpu.call("cuStreamEndCapture", handle, byref(graph))
            executable = gpu.create("cuGraphInstantiateWithFlags", c_void_p, graph, c_uint64(0))
        except CudaError:
            return None
        finally:
            if graph:
                gpu.call("cuGraphDestroy", graph)

        def replay() -> None:
            gpu.call("cuGraphLaunch", executable, handle)

        gpu.free_with(replay, "cuGraphExecDestroy", executable)
        return replay
