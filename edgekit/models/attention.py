"""Attention on a backbone's last feature map: EPANet's PAM, and what its paper compares it with."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn


class ChannelGate(nn.Module):
    """PAM's first stage, eq. 1 and 2: Y = X + sigmoid(W4 relu(W3 relu(W2 relu(W1 max_hw X)))) X.

    The paper calls it spatial, after the axis that it pools over.
    """

    start_gain = 1.5

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = [channels, channels // 2, channels // 4, channels // 2, channels]
        self.layers = _bottleneck(widths)

    def forward(self, maps: Tensor) -> Tensor:
        gate: Tensor = self.layers(maps.amax((2, 3), keepdim=True)).sigmoid()
        return maps + gate * maps


class PlaceGate(nn.Module):
    """PAM's second stage, eq. 3: Z = Y + sigmoid(conv7x7(max_c Y)) Y.

    The paper's stride of 7 would leave one number of a 7x7 map, so the stride is 1.
    """

    start_gain = 1.5

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _zeroed(nn.Conv2d(1, 1, 7, padding=3, bias=False))

    def forward(self, maps: Tensor) -> Tensor:
        gate: Tensor = self.conv(maps.amax(1, keepdim=True)).sigmoid()
        return maps + gate * maps


class SqueezeExcite(nn.Module):
    """Hu et al., 2018."""

    start_gain = 0.5

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = _bottleneck([channels, max(channels // 16, 4), channels])

    def forward(self, maps: Tensor) -> Tensor:
        gate: Tensor = self.layers(maps.mean((2, 3), keepdim=True)).sigmoid()
        return maps * gate


class SpatialAttention(nn.Module):
    """As in CBAM (Woo et al., 2018)."""

    start_gain = 0.5

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _zeroed(nn.Conv2d(2, 1, 7, padding=3, bias=False))

    def forward(self, maps: Tensor) -> Tensor:
        gate: Tensor = self.conv(torch.cat([maps.mean(1, keepdim=True), maps.amax(1, keepdim=True)], 1)).sigmoid()
        return maps * gate


Stage = ChannelGate | PlaceGate | SqueezeExcite | SpatialAttention
ATTENTIONS: dict[str, list[Callable[[int], Stage]]] = {
    "none": [],
    "pam": [ChannelGate, PlaceGate],
    "pam-first": [ChannelGate],
    "pam-second": [PlaceGate],
    "se": [SqueezeExcite],
    "spatial": [SpatialAttention],
}


class Attention(nn.Module):
    """Starts as the identity, so that the pretrained layers after it see what they know."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        stages = [stage(channels) for stage in ATTENTIONS[name]]
        self.stages = nn.Sequential(*stages)
        self._start_gain = float(torch.tensor([stage.start_gain for stage in stages]).prod())

    def forward(self, maps: Tensor) -> Tensor:
        attended: Tensor = self.stages(maps) * (1 / self._start_gain)
        return attended


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    nn.init.zeros_(layer.weight)
    return layer


def _bottleneck(widths: list[int]) -> nn.Sequential:
    *inner, last = [nn.Conv2d(a, b, 1, bias=False) for a, b in pairwise(widths)]
    return nn.Sequential(*(part for layer in inner for part in (layer, nn.ReLU())), _zeroed(last))
