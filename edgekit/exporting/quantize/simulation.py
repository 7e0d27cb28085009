"""Runs an ONNX graph in torch, so that any tensor can be watched, rounded or differentiated."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor
from torch.nn import functional

from edgekit.exporting.quantize.graph import Graph, attributes
from edgekit.runtime.arrays import Pixels

# Sees each tensor by name, constants included, and returns what later nodes get in its place.
Tap = Callable[[str, Tensor], Tensor]

_BATCH = 16
_SMALL_MODEL_PRODUCTS = 600_000_000  # for one photo; a ResNet-18 at 128 px has as many


def _padded(maps: Tensor, pads: list[int], value: float) -> tuple[Tensor, list[int]]:
    if pads[:2] == pads[2:]:
        return maps, pads[:2]
    return functional.pad(maps, (pads[1], pads[3], pads[0], pads[2]), value=value), [0, 0]


def pads_of(a: dict[str, Any], maps: Tensor, kernel: Sequence[int]) -> list[int]:
    """Before each axis, then after each. Graphs from other frameworks may leave them to `auto_pad`."""
    if a.get("auto_pad") not in (b"SAME_UPPER", b"SAME_LOWER"):
        return list(a.get("pads", [0] * 2 * len(kernel)))
    ones = [1] * len(kernel)
    axes = zip(maps.shape[2:], kernel, a.get("strides", ones), a.get("dilations", ones), strict=True)
    totals = [max((size - 1) * gap - (side - 1) % step, 0) for side, size, step, gap in axes]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if a["auto_pad"] == b"SAME_UPPER" else more + less


def _conv(a: dict[str, Any], maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    pads = pads_of(a, maps, weight.shape[2:])
    maps, padding = _padded(maps, pads, 0) if maps.ndim == 4 else (maps, pads[:1])
    if weight.requires_grad and weight.shape[2:] == (1, 1) and not any(padding):
        # With a stride, the gradient of such a layer crashes torch on AVX2.
        down, across = a.get("strides", (1, 1))
        maps, a = maps[:, :, ::down, ::across], {**a, "strides": 1}
    convolve = functional.conv2d if maps.ndim == 4 else functional.conv1d
    return convolve(maps, weight, bias, a.get("strides", 1), padding, a.get("dilations", 1), a.get("group", 1))


def _max_pool(a: dict[str, Any], maps: Tensor) -> Tensor:
    maps, padding = _padded(maps, pads_of(a, maps, a["kernel_shape"]), -torch.inf)
    return functional.max_pool2d(
        maps, a["kernel_shape"], a.get("strides", 1), padding, a.get("dilations", 1), bool(a.get("ceil_mode"))
    )


def _average_pool(a: dict[str, Any], maps: Tensor) -> Tensor:
    window = a["kernel_shape"], a.get("strides", 1), pads_of(a, maps, a["kernel_shape"])[:2]
    return functional.avg_pool2d(maps, *window, bool(a.get("ceil_mode")), bool(a.get("count_include_pad")))


def _reduce(how: Callable[..., Tensor], a: dict[str, Any], values: Tensor, axes: Tensor | None = None) -> Tensor:
    return how(values, a.get("axes") if axes is None else axes.tolist(), keepdim=bool(a.get("keepdims", 1)))


def _split(a: dict[str, Any], values: Tensor, sizes: Tensor | None = None) -> Sequence[Tensor]:
    axis = a.get("axis", 0)
    return values.chunk(a["num_outputs"], axis) if sizes is None else values.split(sizes.tolist(), axis)


def _slice(a: dict[str, Any], values: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    spans = [slice(None)] * values.ndim
    for position, axis in enumerate(range(len(starts)) if axes is None else map(int, axes)):
        step = 1 if steps is None else int(steps[position])
        if step < 0:  # torch has no such slices
            whole = np.arange(values.shape[axis])[int(starts[position]) : int(ends[position]) : step]
            values = values.index_select(axis, torch.from_numpy(whole.copy()))
        else:
            spans[axis] = slice(int(starts[position]), min(int(ends[position]), values.shape[axis]), step)
    return values[tuple(spans)]


# Each takes the node's attributes, then its inputs.
OPERATORS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "Add": lambda a, x, y: x + y,
    "AveragePool": _average_pool,
    "BatchNormalization": lambda a, x, scale, bias, mean, variance: functional.batch_norm(
        x, mean, variance, scale, bias, eps=a.get("epsilon", 1e-5)
    ),
    "Cast": lambda a, x: x.to(torch.from_numpy(np.zeros(0, helper.tensor_dtype_to_np_dtype(a["to"]))).dtype),
    "Clip": lambda a, x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": _conv,
    "Div": lambda a, x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Erf": lambda a, x: x.erf(),
    "Flatten": lambda a, x: x.reshape(x.shape[: a.get("axis", 1)].numel(), -1),
    "Gather": lambda a, x, rows: x[(slice(None),) * (a.get("axis", 0) % x.ndim) + (rows,)],
    "Gemm": lambda a, x, weight, bias: functional.linear(x, weight if a.get("transB") else weight.T, bias),
    "GlobalAveragePool": lambda a, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda a, x: (x * a.get("alpha", 0.2) + a.get("beta", 0.5)).clamp(0, 1),
    "HardSwish": lambda a, x: functional.hardswish(x),
    "LayerNormalization": lambda a, x, scale, bias=None: functional.layer_norm(
        x, scale.shape, scale, bias, a.get("epsilon", 1e-5)
    ),
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a.get("alpha", 0.01)),
    "MatMul": lambda a, x, y: x @ y,
    "MaxPool": _max_pool,
    "Mul": lambda a, x, y: x * y,
    "Pow": lambda a, x, power: x**power,
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMean": partial(_reduce, torch.mean),
    "Relu": lambda a, x: x.relu(),
    "Reshape": lambda a, x, shape: x.reshape([side or x.shape[i] for i, side in enumerate(shape.tolist())]),
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start", 0) : a.get("end")]),
    "Sigmoid": lambda a, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda a, x: x.softmax(a.get("axis", -1)),
    "Split": _split,
    "Sqrt": lambda a, x: x.sqrt(),
    "Squeeze": lambda a, x, axes=None: x.squeeze() if axes is None else x.squeeze(tuple(axes.tolist())),
    "Sub": lambda a, x, y: x - y,
    "Transpose": lambda a, x: x.permute(a["perm"]),
}


def simulate(graph: Graph, pixels: Pixels, tap: Tap = lambda _, value: value) -> list[Tensor]:
    """The graph's outputs for one batch."""
    values = {graph.input: torch.from_numpy(np.array(pixels))}
    uses_left = {name: len(nodes) + graph.outputs.count(name) for name, nodes in graph.consumers.items()}

    def read(name: str) -> Tensor | None:
        if name in graph.constants:
            return tap(name, graph.constants[name])
        if not name:  # an optional input that is left out
            return None
        uses_left[name] -= 1
        return values[name] if uses_left[name] else values.pop(name)

    for node in graph.nodes:
        inputs = [read(name) for name in node.input]
        operator = OPERATORS.get(node.op_type)
        result = (
            operator({"num_outputs": len(node.output)} | attributes(node), *inputs)
            if operator
            else _by_reference(node, inputs, graph.opset)
        )
        results = [result] if isinstance(result, Tensor) else result
        values |= {name: tap(name, result) for name, result in zip(node.output, results, strict=True)}
    return [values[name] for name in graph.outputs]


@torch.no_grad()
def simulate_all(graph: Graph, pixels: Pixels, tap: Tap = lambda _, value: value) -> list[Tensor]:
    parts = [simulate(graph, pixels[start : start + _BATCH], tap) for start in range(0, len(pixels), _BATCH)]
    return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]


def watch(graph: Graph, pixels: Pixels, observe: Callable[[str, Tensor], None]) -> None:
    """Shows `observe` each float activation of each batch."""

    def tap(name: str, value: Tensor) -> Tensor:
        if name not in graph.constants and value.is_floating_point():
            observe(name, value)
        return value

    simulate_all(graph, pixels, tap)


def affordable(graph: Graph, pixels: Pixels, wanted: int) -> int:
    """`wanted` photos for a small model, and as many as take the same work for a large one."""
    products = 0
    layers = {layer.output[0]: layer for layer in graph.layers}

    def count(name: str, value: Tensor) -> None:
        nonlocal products
        if layer := layers.get(name):
            weight = graph.constants[layer.input[1]]
            products += value.numel() * weight.numel() // weight.shape[graph.weight_axis(layer)]

    watch(graph, pixels[:1], count)
    return min(math.ceil(wanted * _SMALL_MODEL_PRODUCTS / max(products, 1)), wanted)


def _by_reference(node: NodeProto, inputs: list[Tensor | None], opset: int) -> list[Tensor]:
    """Any other operator, by ONNX's own NumPy definition. No gradient passes through it."""
    feeds = {name: v.detach().numpy() for name, v in zip(node.input, inputs, strict=True) if v is not None}
    results: Any = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
    return [torch.from_numpy(np.array(result)) for result in results]
