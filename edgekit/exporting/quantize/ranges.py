"""Choosing the span of values that each activation's 8 bits cover."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.simulation import watch
from edgekit.runtime.arrays import Pixels

_BINS = 2048
_PERCENTILE = 0.99999
# These give 0 for all inputs below the floor, so range spent there is wasted.
FLOORS = {"HardSwish": -3.0, "HardSigmoid": -3.0, "Relu": 0.0}


@dataclass(frozen=True)
class Grid:
    """The values (n - zero_point) * scale, for n from 0 to 255."""

    scale: float
    zero_point: int

    @classmethod
    def spanning(cls, low: float, high: float, symmetric: bool) -> "Grid":
        if symmetric:
            return cls(max(-low, high, 1e-6) / 127, 128)
        scale = max(high - low, 1e-6) / 255
        return cls(scale, round(-low / scale))

    def round(self, values: Tensor) -> Tensor:
        """Gradients pass straight through, within the span."""
        return torch.fake_quantize_per_tensor_affine(values, self.scale, self.zero_point, 0, 255)


def extremes(graph: Graph, pixels: Pixels, names: Collection[str] | None = None) -> dict[str, tuple[float, float]]:
    """Each activation's least and greatest value, 0 included."""
    found: dict[str, tuple[float, float]] = {}

    def observe(name: str, values: Tensor) -> None:
        if (names is None or name in names) and values.numel():
            low, high = found.get(name, (0.0, 0.0))
            found[name] = min(low, float(values.amin())), max(high, float(values.amax()))

    watch(graph, pixels, observe)
    return found


def floor_of(graph: Graph, name: str) -> float:
    """The value below which the tensor's reader sees no difference."""
    reader = graph.sole_consumer(name)
    if reader is not None and reader.op_type == "Mul" and reader.input[1] in graph.constants:
        factor = float(graph.constants[reader.input[1]].min())
        return floor_of(graph, reader.output[0]) / factor if factor > 0 else -math.inf
    return -math.inf if reader is None else FLOORS.get(reader.op_type, -math.inf)


def estimate_grids(
    graph: Graph, pixels: Pixels, names: Collection[str], estimator: str, symmetric: bool
) -> dict[str, Grid]:
    spans = {
        name: (max(low, floor_of(graph, name)), high) for name, (low, high) in extremes(graph, pixels, names).items()
    }
    # In a transformer's tokens, the rare large values carry much of the meaning.
    if estimator == "minmax" or graph.is_transformer:
        return {name: Grid.spanning(*span, symmetric) for name, span in spans.items()}
    counts = {name: torch.zeros(_BINS, dtype=torch.float64) for name in spans}

    def observe(name: str, values: Tensor) -> None:
        if name in spans:
            counts[name] += torch.histc(values, _BINS, *spans[name])

    watch(graph, pixels, observe)
    choose = {"mse": _least_error, "percentile": _percentile}[estimator]
    return {name: choose(counts[name], *spans[name], symmetric) for name in spans}


def _centres(low: float, high: float) -> Tensor:
    return low + (torch.arange(_BINS) + 0.5) * (high - low) / _BINS


def _least_error(counts: Tensor, low: float, high: float, symmetric: bool) -> Grid:
    """Trades the error of clipping the rare large values against that of rounding all the others."""
    centres = _centres(low, high)
    counts = torch.where(centres.abs() > (high - low) / _BINS, counts, 0)  # zero is always exact
    shares = torch.linspace(1, 0.2, 33).tolist()
    lows = [low * share for share in shares] if low else [0.0]
    spans = torch.tensor([(bottom, high * share) for bottom in lows for share in shares])
    if symmetric:
        spans = spans.abs().amax(1, keepdim=True) * torch.tensor([-1, 1])
    clipping = (centres - centres.clamp(spans[:, :1], spans[:, 1:])).square().double() @ counts
    rounding = counts.sum() * ((spans[:, 1] - spans[:, 0]) / 255).square() / 12
    bottom, top = spans[(clipping + rounding).argmin()].tolist()
    return Grid.spanning(bottom, top, symmetric)


def _percentile(counts: Tensor, low: float, high: float, symmetric: bool) -> Grid:
    below = counts.cumsum(0) / counts.sum().clamp_min(1)
    ends = torch.searchsorted(below, torch.tensor([1 - _PERCENTILE, _PERCENTILE], dtype=below.dtype))
    bottom, top = _centres(low, high)[ends.clamp_max(_BINS - 1)].tolist()
    return Grid.spanning(min(bottom, 0), max(top, 0), symmetric)
