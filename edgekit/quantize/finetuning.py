"""Quantization-aware fine-tuning: the float model teaches its own rounded copy. It needs no labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.augment import as_images, as_pixels, random_views
from edgekit.methods.losses import feature_matching
from edgekit.quantize.graph import Graph
from edgekit.quantize.int8 import Int8Model
from edgekit.quantize.sensitivity import distortion
from edgekit.quantize.simulation import simulate
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.settings.recipe import AugmentSettings
from edgekit.training.compute import Compute
from edgekit.training.loop import Schedule, adamw, shuffled, train

_VIEWS, _BATCH = 3200, 16
_RATE = 2e-4  # as a share of each channel's largest weight


def fine_tuned(model: Int8Model, exact: Graph, pixels: Pixels, size: int, augment: AugmentSettings) -> Int8Model:
    graph, rounded = model.graph, model.tap()
    # Folded batch norms leave channels of very different sizes, so each learns in units of its own.
    units: dict[str, Tensor] = {}
    for layer in graph.layers:
        peak = model.weight_steps[layer.input[1]] * model.largest_weight(layer)
        if not graph.is_depthwise(layer):  # their gradients are slow, and they have few weights to adjust
            units[layer.input[1]] = peak
        if len(layer.input) > 2:
            units[layer.input[2]] = peak.flatten() * model.grids[layer.input[0]].scale * 255
    changes = {name: nn.Parameter(torch.zeros_like(graph.constants[name])) for name in units}

    def adjusted(name: str, value: Tensor) -> Tensor:
        return value + changes[name] * units[name] if name in changes else value

    def losses(rows: Indices, _: float) -> dict[str, Tensor]:
        views = as_pixels(random_views(as_images(pixels[rows]), size, augment).images)
        with torch.no_grad():
            wanted = simulate(exact, views)
        ours = simulate(graph, views, lambda name, value: rounded(name, adjusted(name, value)))
        return {"answers": distortion(ours, wanted), "feature": feature_matching(ours[-1], wanted[-1])}

    parameters = nn.ParameterList(changes.values())
    rows = np.arange(_VIEWS) % len(pixels)
    optimizer = adamw([(parameters, _RATE)], weight_decay=0)
    batches, compute = shuffled(rows, _BATCH), Compute(torch.device("cpu"))
    list(train("Quantization-aware fine-tuning", parameters, losses, batches, optimizer, Schedule(1, 0), compute))
    tuned = graph.copy()
    tuned.constants = {name: adjusted(name, value).detach() for name, value in tuned.constants.items()}
    return replace(model, graph=tuned)
