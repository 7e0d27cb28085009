"""A backbone with its own normalisation and a linear head."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from edgekit.data.augment import along_rows
from edgekit.models.backbones import Source, create_backbone
from edgekit.runtime.errors import EdgekitError, first_line


class Scores(NamedTuple):
    logits: Tensor  # [photos, classes]
    features: Tensor  # [photos, width]
    maps: Tensor  # the features before pooling, [photos, channels, rows, columns]


def as_maps(unpooled: Tensor, backbone: nn.Module) -> Tensor:
    """Channels-first maps from what a timm model's `forward_features` returns."""
    if unpooled.ndim == 4:
        return unpooled.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "") == "NHWC" else unpooled
    if unpooled.ndim == 3:  # a square of patch tokens, after any class and register tokens
        side = math.isqrt(int(unpooled.shape[1]) - getattr(backbone, "num_prefix_tokens", 0))
        maps: Tensor = unpooled[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        return maps
    return unpooled[..., None, None]


class Normalise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean, dtype=torch.float32).view(1, 3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std, dtype=torch.float32).view(1, 3, 1, 1)))

    def forward(self, images: Tensor) -> Tensor:
        mean, scale = (along_rows(values, images.shape[-1]) for values in (self.mean, self.scale))
        normalised: Tensor = (images.float() - mean) * scale
        return normalised


class Classifier(nn.Module):
    """Takes images with values from 0 to 255, [photos, 3, size, size]."""

    def __init__(self, source: Source, size: int, class_count: int) -> None:
        super().__init__()
        self.source, self.size = source, size
        self.normalise = Normalise(source.config.mean, source.config.std)
        self.backbone: Any = create_backbone(source, size).eval()
        try:
            with torch.no_grad():
                features, maps = self.extract(torch.zeros(1, 3, size, size))
        except (RuntimeError, AssertionError) as error:
            raise EdgekitError(
                f"{source.name} cannot take {size} px ({first_line(error)}). Try another size."
            ) from error
        self.map_channels = maps.shape[1]
        self.head = nn.Linear(features.shape[1], class_count)

    def features(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone(self.normalise(images))
        return features

    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the maps that they are pooled from."""
        unpooled = self.backbone.forward_features(self.normalise(images))
        return self.backbone.forward_head(unpooled), as_maps(unpooled, self.backbone)

    def forward(self, images: Tensor) -> Scores:
        features, maps = self.extract(images)
        return Scores(self.head(features), features, maps)


class Deployed(nn.Module):
    """The exported form: uint8 NHWC in, calibrated probabilities and the embedding out."""

    mean: Tensor
    scale: Tensor

    def __init__(self, classifier: Classifier, temperature: float) -> None:
        super().__init__()
        self.classifier, self.temperature = classifier, temperature
        for name, values in classifier.normalise.named_buffers():
            self.register_buffer(name, along_rows(values, classifier.size).permute(0, 2, 3, 1))
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        # Cast first, since TensorRT cannot transpose uint8.
        images = ((pixels.float() - self.mean) * self.scale).permute(0, 3, 1, 2)
        features = self.classifier.backbone(images)
        return (self.classifier.head(features) * (1 / self.temperature)).softmax(1), features
