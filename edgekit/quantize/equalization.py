"""Rescaling channels between convolutions, so that one 8-bit range suits them all.

The float model computes the same as before: sums, pooling and ReLU commute with a positive scale.
"""

from dataclasses import dataclass, field

import torch
from onnx import NodeProto
from torch import Tensor

from edgekit.quantize.graph import Graph, attributes
from edgekit.quantize.simulation import watch
from edgekit.runtime.arrays import Pixels

_COMMUTING = ("Add", "Relu", "MaxPool", "GlobalAveragePool")
# A channel that is silent on the calibration photos may not be on others.
_SMALLEST_SHARE = 1 / 64


@dataclass
class _Stream:
    """Tensors that share their channels, such as all along a residual connection."""

    tensors: list[str] = field(default_factory=list)
    writers: list[NodeProto] = field(default_factory=list)
    readers: list[NodeProto] = field(default_factory=list)


def equalized(graph: Graph, pixels: Pixels) -> Graph:
    streams: list[_Stream] = []
    index_of: dict[str, int] = {}
    for layer in graph.layers:
        if layer.output[0] not in index_of and (stream := _stream_through(graph, layer.output[0])):
            index_of |= dict.fromkeys(stream.tensors, len(streams))
            streams.append(stream)
    peaks: dict[int, Tensor] = {}

    def observe(name: str, maps: Tensor) -> None:
        if name in index_of and any(node.op_type != "Relu" for node in graph.consumers[name]):
            peak = maps.abs().amax((0, 2, 3))
            peaks[index_of[name]] = torch.maximum(peak, peaks.get(index_of[name], peak))

    watch(graph, pixels, observe)
    result = graph.copy()
    for index, stream in enumerate(streams):
        scale = _shares(peaks[index])
        # A depthwise reader has a weight scale for each channel, so evening out is free. A dense one's
        # weights lose what the activations gain, so there they meet half way.
        dense = [result.constants[node.input[1]] for node in stream.readers if not graph.is_depthwise(node)]
        if dense:
            scale = (scale / _shares(torch.stack([_column_sizes(weight) for weight in dense]).amax(0))).sqrt()
        for writer in stream.writers:
            result.constants[writer.input[1]] /= scale.view(-1, 1, 1, 1)
            result.constants[writer.input[2]] /= scale
        for reader in stream.readers:
            result.constants[reader.input[1]] *= scale.view(
                (-1, 1, 1, 1) if graph.is_depthwise(reader) else (1, -1, 1, 1)
            )
    return result


def _shares(values: Tensor) -> Tensor:
    return (values / values.max().clamp_min(1e-12)).clamp_min(_SMALLEST_SHARE)


def _column_sizes(weight: Tensor) -> Tensor:
    """How much of its row's range each input channel's weights take."""
    rows = weight.abs().amax((2, 3))
    return (rows / rows.amax(1, keepdim=True).clamp_min(1e-12)).square().mean(0).sqrt()


def _stream_through(graph: Graph, start: str) -> _Stream | None:
    """None if the stream meets anything that a scale would change."""

    def is_conv(node: NodeProto) -> bool:
        return node.op_type == "Conv" and graph.is_layer(node) and graph.constants[node.input[1]].ndim == 4

    stream = _Stream([start])
    for name in stream.tensors:  # grows as it is walked
        if name in graph.outputs or name not in graph.producer:
            return None
        for node in (graph.producer[name], *graph.consumers[name]):
            if node.op_type in _COMMUTING:
                stream.tensors += [other for other in (*node.input, *node.output) if other not in stream.tensors]
            elif is_conv(node) and name in node.output:
                stream.writers.append(node)
            elif is_conv(node) and (graph.is_depthwise(node) or attributes(node).get("group", 1) == 1):
                stream.readers.append(node)
            else:
                return None
    return stream if len({len(graph.constants[writer.input[1]]) for writer in stream.writers}) == 1 else None
