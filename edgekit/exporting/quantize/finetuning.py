"""Quantization-aware fine-tuning: the float model teaches its own rounded copy. It needs no labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.augment import as_images, as_pixels, random_views
from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.sensitivity import distortion
from edgekit.exporting.quantize.simulation import affordable, simulate
from edgekit.methods.losses import cosine_distance
from edgekit.progress import progress
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.settings.recipe import AugmentSettings
from edgekit.settings.sizes import Size, as_shape

_STEPS, _BATCH = 200, 16
_RATE = 2e-4  # as a share of each channel's largest weight


def fine_tuned(model: Int8Model, exact: Graph, pixels: Pixels, size: Size, augment: AugmentSettings) -> Int8Model:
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

    def loss(rows: Indices) -> Tensor:
        views = as_pixels(random_views(as_images(pixels[rows]), size, augment).images)
        with torch.no_grad():
            wanted = simulate(exact, views)
        ours = simulate(graph, views, lambda name, value: rounded(name, adjusted(name, value)))
        return distortion(ours, wanted) + cosine_distance(ours[-1], wanted[-1])

    torch.manual_seed(0)
    views = _BATCH * affordable(exact, np.zeros((1, *as_shape(size), 3), np.uint8), _STEPS)
    steps = (np.random.default_rng(0).permutation(views) % len(pixels)).reshape(-1, _BATCH)
    optimizer = torch.optim.AdamW(changes.values(), _RATE, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, 1 - step / len(steps)))
    with progress("Quantization-aware fine-tuning", len(steps)) as show:
        for done, rows in enumerate(steps, 1):
            optimizer.zero_grad()
            loss(rows).backward()
            optimizer.step()
            schedule.step()
            show(done)
    tuned = graph.copy()
    tuned.constants = {name: adjusted(name, value).detach() for name, value in tuned.constants.items()}
    return replace(model, graph=tuned)
