"""A head that looks for each class in overlapping windows of the last feature map.

Pooling over a whole photo dilutes each of several things in it. A window sees about one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WINDOW_SHARE, _MOST_WINDOWS = 0.45, 5  # of the map's side, and along it
_EPOCHS, _FEWEST_STEPS, _BATCH, _RATE, _DECAY = 30, 300, 32, 1e-2, 0.5


class PlaceHead(nn.Module):
    """In each window, the classes compete with each other and with the background. A class counts its best window."""

    share: Tensor

    def __init__(self, map_shape: tuple[int, int, int], class_count: int) -> None:
        super().__init__()
        channels, *sides = map_shape
        window = [max(round(_WINDOW_SHARE * side), 1) for side in sides]
        steps = [max((side - size) // (_MOST_WINDOWS - 1), 1) for side, size in zip(sides, window, strict=True)]
        self.pool = nn.AvgPool2d((window[0], window[1]), (steps[0], steps[1]))
        self.layer = nn.Linear(channels, class_count + 1)
        self.register_buffer("share", torch.tensor(0.5))  # of the model's answer; the other head has the rest

    def windows(self, maps: Tensor) -> Tensor:
        """[photos, windows, channels]"""
        pooled: Tensor = self.pool(maps)
        return pooled.flatten(2).transpose(1, 2)

    def forward(self, maps: Tensor) -> Tensor:
        """Probabilities, [photos, classes]."""
        return presence(self.layer(self.windows(maps)))

    @torch.enable_grad()
    def fit(self, windows: Tensor, labels: Tensor) -> None:
        """On fixed features, which takes seconds. No label says where its class lies."""
        mean, deviation = windows.mean((0, 1)), windows.std((0, 1))
        scale = 1 / (deviation + deviation.mean().clamp_min(1e-6))
        layer, random = nn.Linear(*self.layer.weight.shape[::-1]), torch.Generator().manual_seed(0)
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
        steps = max(_EPOCHS * len(labels) // _BATCH, _FEWEST_STEPS)
        optimizer = torch.optim.AdamW(layer.parameters(), _RATE, weight_decay=_DECAY)
        for step in range(steps):
            rows = torch.randint(len(labels), (_BATCH,), generator=random)
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            optimizer.zero_grad()
            place_loss(layer((windows[rows] - mean) * scale), labels[rows]).backward()
            optimizer.step()
        weight = layer.weight.detach() * scale
        self.layer.load_state_dict({"weight": weight, "bias": layer.bias.detach() - weight @ mean})


def presence(logits: Tensor) -> Tensor:
    """From [photos, windows, classes and the background] to [photos, classes]."""
    return logits.softmax(2).amax(1)[:, :-1]


def place_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Some window must show each of the photo's classes, and every window one of those or the background."""
    log_shares, present = logits.float().log_softmax(2), labels.float()
    found = log_shares.amax(1)[:, :-1]
    allowed = functional.pad(present, (0, 1), value=1)[:, None] > 0
    partial = log_shares.masked_fill(~allowed, -torch.inf).logsumexp(2).mean()
    return -(found * present).sum() / present.sum().clamp_min(len(labels)) - partial
