"""Running a torch module over many photos, on the fastest engine at hand."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edgekit import distributed
from edgekit.data.augment import as_images, resized
from edgekit.data.dataset import TrainingData
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.errors import first_line
from edgekit.runtime.hardware import has_native_bf16
from edgekit.runtime.inputs.photos import prepared
from edgekit.runtime.logs import log
from edgekit.settings.sizes import Size, as_shape
from edgekit.training.compute import Compute, pick_compute

# Rows in, a batch of inputs out.
Loader = Callable[[Indices], Tensor]
Forward = Callable[[Tensor], Tensor | Sequence[Tensor]]

_CONVERSION_PAYS_FROM = 500  # photos


class TrainFeatures(NamedTuple):
    rows: Indices  # any prefix is class-balanced
    features: Tensor


def batch_size(compute: Compute) -> int:
    return 16 if compute.device.type == "cpu" else 128


def infer(forward: Forward, inputs: Tensor, compute: Compute) -> list[Tensor]:
    """One batch's outputs, as floats on the CPU."""
    with torch.no_grad(), compute.autocast():
        outputs = forward(inputs)
    # Copies, since a slice would keep the whole of a large output alive.
    return [out.to("cpu", torch.float32, copy=True) for out in ([outputs] if isinstance(outputs, Tensor) else outputs)]


def batches(forward: Forward, load: Loader, rows: Indices, compute: Compute) -> Iterator[Tensor]:
    """Each batch's first output. Several processes share the work."""
    size = batch_size(compute)
    starts = range(0, len(rows), size)
    return distributed.map_to_all(lambda start: infer(forward, load(rows[start : start + size]), compute)[0], starts)


def apply(forward: Forward, load: Loader, rows: Indices, compute: Compute) -> Tensor:
    """The first output for all rows."""
    return torch.cat(list(batches(forward, load, rows, compute)))


def embed(forward: Callable[[Tensor], Tensor], pixels: Pixels, compute: Compute) -> Floats:
    """`apply` for pixels that have the model's size."""
    return apply(forward, lambda rows: as_images(pixels[rows], compute.device), np.arange(len(pixels)), compute).numpy()


def fastest(module: nn.Module, example: Tensor, photos: int) -> Forward:
    """The module itself or, where that is faster, its OpenVINO conversion.

    OpenVINO wins where the CPU has AVX-512 or bf16. With AVX2 alone, torch is as fast.
    """
    wide_cpu = has_native_bf16() or torch.backends.cpu.get_cpu_capability() == "AVX512"
    if example.device.type != "cpu" or not wide_cpu or photos < _CONVERSION_PAYS_FROM:
        return module
    try:
        return on_openvino(module, example)
    except Exception as error:  # not every timm model converts
        log.info("The teacher stays in torch, as OpenVINO cannot take it: %s", first_line(error))
        return module


def on_openvino(module: nn.Module, example: Tensor) -> Forward:
    import openvino

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        graph = openvino.convert_model(module, example_input=example, input=[[-1, *example.shape[1:]]])
    compiled = openvino.Core().compile_model(graph, "CPU")
    return lambda inputs: [torch.from_numpy(out) for out in compiled(np.ascontiguousarray(inputs.numpy())).to_tuple()]


def model_inputs(data: TrainingData, device: torch.device, rows: Indices) -> Tensor:
    """Cached photos, cropped and resized as prediction does it."""
    return as_images(prepared(data.pixels[rows], data.preprocessing), device)


def whole_photos(data: TrainingData, size: Size, device: torch.device, rows: Indices) -> Tensor:
    """Cached photos at another size, without any crop."""
    return resized(as_images(data.pixels[rows], device), size)


@dataclass(frozen=True)
class Inference:
    """Where frozen layers run. `precision` is the recipe's."""

    device: torch.device
    precision: str

    @property
    def compute(self) -> Compute:
        return pick_compute(self.device, self.precision)

    def fastest(self, module: nn.Module, load: Loader, photos: int) -> Forward:
        # OpenVINO picks its own precision, so it is used only where the recipe leaves that open.
        return fastest(module, load(np.arange(2)), photos) if self.precision == "auto" else module


def seconds_per_photo(forward: Forward, size: Size, compute: Compute) -> float:
    images = as_images(
        np.zeros((8 if compute.device.type == "cpu" else 64, *as_shape(size), 3), np.uint8), compute.device
    )
    times = []
    for _ in range(3):
        started = monotonic()
        infer(forward, images, compute)
        times.append(monotonic() - started)
    return min(times) / len(images)
