"""Rescaling channels between convolutions, so that one 8-bit range suits them all.

The float model computes the same as before: sums, pooling and ReLU commute with a positive scale.
Hard-swish does not, so where its channels are very uneven it gets a multiplication beside it.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from onnx import NodeProto, helper, numpy_helper
from torch import Tensor

from edgekit.exporting.quantize.graph import Graph, attributes
from edgekit.exporting.quantize.ranges import floor_of
from edgekit.exporting.quantize.simulation import watch
from edgekit.runtime.arrays import Pixels

_COMMUTING = ("Add", "Relu", "LeakyRelu", "MaxPool", "GlobalAveragePool")
_GATES = ("HardSigmoid", "Sigmoid")
_SCALER, _UNSCALED = ".scaler", ".unscaled"
# An extra multiplication pays where the typical channel uses less than this share of the range.
_UNEVEN = 1 / 3
# A channel that is silent on the calibration photos may not be on others.
_SMALLEST_SHARE = 1 / 64


@dataclass
class _Stream:
    """Tensors that share their channels, such as all along a residual connection."""

    tensors: list[str] = field(default_factory=list)
    writers: list[NodeProto] = field(default_factory=list)
    readers: list[NodeProto] = field(default_factory=list)


def equalized(graph: Graph, pixels: Pixels, rounds_outputs: bool) -> Graph:
    if graph.is_transformer:
        return graph
    peaks: dict[str, Tensor] = {}

    def observe(name: str, maps: Tensor) -> None:
        if maps.ndim == 4:
            below = -maps.amin((0, 2, 3)).clamp_min(floor_of(graph, name))
            # Hard-swish dips just under zero. A channel that does no more must not claim half of the range.
            peak = torch.maximum(maps.amax((0, 2, 3)), below * (4 if _follows_hard_swish(graph, name) else 1))
            peaks[name] = torch.maximum(peak, peaks.get(name, peak))

    watch(graph, pixels, observe)
    uneven = [name for name in _walled_in(graph, rounds_outputs) if _shares(peaks[name]).median() < _UNEVEN]
    graph = _with_scalers(graph, {name: len(peaks[name]) for name in uneven})
    seen: set[str] = set()
    for node in graph.nodes:
        if _takes_scale(graph, node) and node.output[0] not in seen:
            stream = _stream_through(graph, node.output[0]) or _Stream()
            seen.update(stream.tensors)
            if stream.tensors:
                _even_out(
                    graph, stream, torch.stack([peaks[n.removesuffix(_UNSCALED)] for n in stream.tensors]).amax(0)
                )
    return graph


def _even_out(graph: Graph, stream: _Stream, peaks: Tensor) -> None:
    scale = _shares(peaks)
    # A depthwise reader has a weight scale for each channel, so evening out is free. A dense one's
    # weights lose what the activations gain, so there they meet half way.
    dense = [graph.constants[node.input[1]] for node in stream.readers if not _by_channel(graph, node)]
    if dense:
        scale = (scale / _shares(torch.stack([_column_sizes(weight) for weight in dense]).amax(0))).sqrt()

    def along_first_axis(constant: Tensor) -> Tensor:
        return scale.view(-1, *[1] * (constant.ndim - 1))

    for writer in stream.writers:
        for name in writer.input[1:]:
            graph.constants[name] /= along_first_axis(graph.constants[name])
    for reader in stream.readers:
        weight = graph.constants[reader.input[1]]
        weight *= along_first_axis(weight) if _by_channel(graph, reader) else scale.view(1, -1, 1, 1)


def _follows_hard_swish(graph: Graph, name: str) -> bool:
    return bool(graph.producer[name].op_type == "HardSwish")


def _walled_in(graph: Graph, rounds_outputs: bool) -> list[str]:
    """The rounded tensors on either side of an activation that no scale can pass."""
    names = []
    for node in graph.nodes:
        source = graph.producer.get(node.input[0])
        if node.op_type == "HardSwish" and source is not None and _takes_scale(graph, source):
            names += [node.input[0]] if rounds_outputs else []
            names += [node.output[0]] if _only_feeds_layers(graph, node.output[0]) else []
    return names


def _only_feeds_layers(graph: Graph, name: str) -> bool:
    return name not in graph.outputs and all(
        _takes_scale(graph, node)
        or (
            name in _commuting_tensors(graph, node)
            and node.op_type != "Add"
            and _only_feeds_layers(graph, node.output[0])
        )
        for node in graph.consumers[name]
    )


def _with_scalers(graph: Graph, channels: dict[str, int]) -> Graph:
    """A copy in which each named tensor passes through a multiplication by ones."""
    model = graph.to_onnx()
    for position, node in reversed(list(enumerate(model.graph.node))):
        if (name := node.output[0]) in channels:
            node.output[0], scaler = name + _UNSCALED, node.name + _SCALER
            model.graph.initializer.append(numpy_helper.from_array(np.ones((channels[name], 1, 1), np.float32), scaler))
            model.graph.node.insert(position + 1, helper.make_node("Mul", [node.output[0], scaler], [name], scaler))
    return Graph(model)


def _shares(values: Tensor) -> Tensor:
    return (values / values.max().clamp_min(1e-12)).clamp_min(_SMALLEST_SHARE)


def _column_sizes(weight: Tensor) -> Tensor:
    """How much of its row's range each input channel's weights take."""
    rows = weight.abs().amax((2, 3))
    return (rows / rows.amax(1, keepdim=True).clamp_min(1e-12)).square().mean(0).sqrt()


def _stream_through(graph: Graph, start: str) -> _Stream | None:
    """None if the stream meets anything that a scale would change."""
    stream = _Stream([start])
    for name in stream.tensors:  # grows as it is walked
        if name in graph.outputs or name not in graph.producer:
            return None
        for node in (graph.producer[name], *graph.consumers[name]):
            if name in (linked := _commuting_tensors(graph, node)):
                stream.tensors += [other for other in linked if other not in stream.tensors]
            elif _takes_scale(graph, node) and name in node.output:
                stream.writers.append(node)
            elif _takes_scale(graph, node) and (_by_channel(graph, node) or attributes(node).get("group", 1) == 1):
                stream.readers.append(node)
            else:
                return None
    return stream if len({len(graph.constants[writer.input[1]]) for writer in stream.writers}) == 1 else None


def _commuting_tensors(graph: Graph, node: NodeProto) -> list[str]:
    """Those of the node's tensors that can all take one scale for each channel."""
    if node.op_type in _COMMUTING:
        return [*node.input, *node.output]
    if node.op_type == "ReduceMean" and attributes(node) == {"axes": [2, 3], "keepdims": 1}:
        return [node.input[0], node.output[0]]
    gate = graph.producer.get(node.input[1]) if node.op_type == "Mul" else None
    if gate is not None and gate.op_type in _GATES and gate.input[0] != node.input[0]:  # squeeze-and-excite
        return [node.input[0], node.output[0]]
    return []


def _takes_scale(graph: Graph, node: NodeProto) -> bool:
    is_conv = node.op_type == "Conv" and graph.is_layer(node) and graph.constants[node.input[1]].ndim == 4
    return is_conv or node.name.endswith(_SCALER)


def _by_channel(graph: Graph, node: NodeProto) -> bool:
    return node.name.endswith(_SCALER) or graph.is_depthwise(node)
