"""Where training runs, and in what precision."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from edgekit.models.freezing import is_depthwise
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.hardware import has_native_bf16

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype = torch.float32

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)


def pick_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(device for device, present in available.items() if present))
    if not available[name]:
        raise EdgekitError(f"train.device is '{name}', but torch finds no such device. Run `edgekit doctor`.")
    return torch.device(name)


def pick_compute(device: torch.device, precision: str) -> Compute:
    """Mixed precision where it is faster. By rule and not by timing, so that a run can be repeated."""
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto":
        precision = "bf16" if device.type == "cpu" and has_native_bf16() else "fp32"
    return Compute(device, _DTYPES[precision])


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, only to fault it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 1 << 30)


@contextmanager
def fast_gradients(model: nn.Module, compute: Compute) -> Iterator[None]:
    """Reroutes the convolutions whose gradients are slow or unsafe on this CPU."""
    layers = [layer for layer in model.modules() if compute.device.type == "cpu" and type(layer) is nn.Conv2d]
    detours = {layer: detour for layer in layers if (detour := _detour(layer, compute.dtype))}
    for layer, detour in detours.items():
        vars(layer)["forward"] = partial(detour, layer)
    try:
        yield
    finally:
        for layer in detours:
            del vars(layer)["forward"]


def _detour(layer: nn.Conv2d, dtype: torch.dtype) -> Callable[[nn.Conv2d, Tensor], Tensor] | None:
    if layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.padding == (0, 0):
        return _subsampled  # with AVX2, the channels-last backward pass of these crashes the process
    if dtype == torch.bfloat16 and is_depthwise(layer) and layer.stride != (1, 1):
        return _in_float  # in bf16, two such layers take longer than the rest of a MobileNet
    is_pointwise = (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((1, 1), (1, 1), (0, 0), 1)
    return _pointwise if is_pointwise and torch.backends.cpu.get_cpu_capability() == "AVX2" else None


def _subsampled(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    kept = maps[:, :, :: layer.stride[0], :: layer.stride[1]]
    return nn.functional.conv2d(kept, layer.weight, layer.bias, groups=layer.groups)


def _in_float(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    if not maps.requires_grad:
        return nn.Conv2d.forward(layer, maps)
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(layer, maps.float()).to(maps.dtype)


def _pointwise(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    return nn.functional.linear(maps.permute(0, 2, 3, 1), layer.weight.flatten(1), layer.bias).permute(0, 3, 1, 2)
