"""Undoing as much of the rounding error as can be done without training, in one pass from input to output."""

from dataclasses import replace

import torch
from onnx import NodeProto
from torch import Tensor
from torch.nn import functional

from edgekit.exporting.quantize.graph import Graph, attributes
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.simulation import pads_of, simulate
from edgekit.runtime.arrays import Pixels

_MOST_PIXELS = 128 * 160 * 160  # all the photos pass each layer together
_PATCHES = 8192
_BLOCK = 128


@torch.no_grad()
def corrected(model: Int8Model, pixels: Pixels) -> Int8Model:
    """Rounds each layer's weights to suit its real inputs, then moves each channel's mean back to the float model's."""
    pixels = pixels[: max(_MOST_PIXELS // (pixels.shape[1] * pixels.shape[2]), 8)]
    graph, rounded, integer_weights = model.graph.copy(), model.tap(), model.rounded_weights()
    biases = {layer.output[0]: graph.constants[layer.input[2]] for layer in graph.layers if len(layer.input) > 2}
    float_means: dict[str, Tensor] = {}

    def note(name: str, value: Tensor) -> Tensor:
        if name in biases:
            float_means[name] = _channel_means(value)
        return value

    def correct(name: str, value: Tensor) -> Tensor:
        if name in biases:
            shift = float_means[name] - _channel_means(value)
            biases[name] += shift.flatten()
            value = value + shift
        value = rounded(name, value)
        for layer in graph.consumers[name]:
            if graph.is_layer(layer) and layer.input[0] == name and layer.input[1] in integer_weights:
                _round_weights(model, graph, layer, value)
        return value

    torch.manual_seed(0)
    simulate(graph, pixels, note)
    simulate(graph, pixels, correct)
    return replace(model, graph=graph)


def compensated_rounding(weights: Tensor, covariance: Tensor, largest: int) -> Tensor:
    """GPTQ (Frantar et al., 2022): rounds a column at a time, and lets correlated inputs' weights make up for it.

    `weights` is [outputs, inputs], in steps.
    """
    order = covariance.diagonal().argsort(descending=True)  # the loudest inputs get the most chances
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance[order][:, order]))
    spread = torch.linalg.cholesky(inverse, upper=True)
    spread = spread / spread.diagonal()[:, None]
    columns = weights.T[order].contiguous()
    for start in range(0, len(columns), _BLOCK):
        end = min(start + _BLOCK, len(columns))
        errors = torch.empty_like(columns[start:end])
        for index in range(start, end):
            whole = columns[index].round().clamp(-largest, largest)
            errors[index - start] = columns[index] - whole
            columns[index] = whole
            columns[index + 1 : end].addr_(spread[index, index + 1 : end], errors[index - start], alpha=-1)
        columns[end:] -= spread[start:end, end:].T @ errors
    return columns[order.argsort()].T


def _round_weights(model: Int8Model, graph: Graph, layer: NodeProto, inputs: Tensor) -> None:
    name = layer.input[1]
    weight, steps = graph.constants[name], model.weight_steps[name]
    if attributes(layer).get("group", 1) != 1 or weight.ndim == 3:
        return
    patches = _patches(layer, inputs, weight.shape[2:])
    if len(layer.input) > 2:  # the bias takes care of the mean
        patches = patches - patches.mean(0)
    covariance = patches.T @ patches / len(patches)
    # With few patches for their width, most of the measured correlation is chance.
    damping = (0.01 + 0.3 * patches.shape[1] / len(patches)) * covariance.diagonal().mean() + 1e-12
    covariance.diagonal().add_(damping)
    rows = (weight / steps).movedim(graph.weight_axis(layer), 0)
    whole = compensated_rounding(rows.flatten(1), covariance, model.largest_weight(layer))
    weight.copy_(whole.reshape(rows.shape).movedim(0, graph.weight_axis(layer)) * steps)


def _patches(layer: NodeProto, inputs: Tensor, kernel: torch.Size) -> Tensor:
    """A sample of the vectors that the layer multiplies, [patches, inputs]."""
    if layer.op_type != "Conv":
        rows = inputs.flatten(0, -2)
        return rows[torch.randperm(len(rows))[:_PATCHES]]
    settings, parts = attributes(layer), []
    for maps in inputs.split(8):
        padding = tuple(pads_of(settings, maps, kernel)[:2])
        windows = functional.unfold(
            maps, tuple(kernel), settings.get("dilations", 1), padding, settings.get("strides", 1)
        )
        rows = windows.transpose(1, 2).flatten(0, 1)
        parts.append(rows[torch.randperm(len(rows))[: _PATCHES * len(maps) // len(inputs)]])
    return torch.cat(parts)


def _channel_means(value: Tensor) -> Tensor:
    return value.mean([0, *range(2, value.ndim)], keepdim=True)
