"""Rescaling channels between two convolutions, so that one 8-bit range suits them all.

The float model computes the same as before: ReLU commutes with a positive scale.
"""

import torch
from onnx import NodeProto
from torch import Tensor

from edgekit.quantize.graph import Graph, attributes
from edgekit.quantize.simulation import watch
from edgekit.runtime.arrays import Pixels

# A channel that is silent on the calibration photos may not be on others.
_SMALLEST_SHARE = 1 / 64


def equalized(graph: Graph, pixels: Pixels) -> Graph:
    pairs = {pair[1].input[0]: pair for layer in graph.layers if (pair := _pair_from(graph, layer))}
    peaks: dict[str, Tensor] = {}

    def observe(name: str, maps: Tensor) -> None:
        if name in pairs:
            peak = maps.abs().amax((0, 2, 3))
            peaks[name] = torch.maximum(peak, peaks.get(name, peak))

    watch(graph, pixels, observe)
    result = graph.copy()
    # Last pair first, so that each sees its second layer's final rows.
    for name, (first, second) in reversed(pairs.items()):
        weight, bias, next_weight = (result.constants[key] for key in (*first.input[1:], second.input[1]))
        if graph.is_depthwise(second):
            # Each channel has a weight scale of its own there, so evening out the activations is free.
            scale = _shares(peaks[name])
            next_weight *= scale.view(-1, 1, 1, 1)
        else:
            # What the activations gain the next weights lose, so they meet half way.
            rows = next_weight.abs().amax((2, 3))
            columns = (rows / rows.amax(1, keepdim=True).clamp_min(1e-12)).square().mean(0).sqrt()
            scale = (_shares(peaks[name]) / _shares(columns)).sqrt()
            next_weight *= scale.view(1, -1, 1, 1)
        weight /= scale.view(-1, 1, 1, 1)
        bias /= scale
    return result


def _shares(values: Tensor) -> Tensor:
    return (values / values.max().clamp_min(1e-12)).clamp_min(_SMALLEST_SHARE)


def _pair_from(graph: Graph, first: NodeProto) -> tuple[NodeProto, NodeProto] | None:
    second = graph.sole_consumer(first.output[0])
    if second is not None and second.op_type == "Relu":
        second = graph.sole_consumer(second.output[0])
    if second is None or not graph.is_layer(second):
        return None
    both_2d = all(layer.op_type == "Conv" and graph.constants[layer.input[1]].ndim == 4 for layer in (first, second))
    return (
        (first, second) if both_2d and (graph.is_depthwise(second) or attributes(second).get("group", 1) == 1) else None
    )
