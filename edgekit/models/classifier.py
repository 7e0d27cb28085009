"""A backbone with its own normalisation and a linear head."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from edgekit.data.augment import along_rows
from edgekit.models.attention import Attention
from edgekit.models.backbones import Source
from edgekit.models.foreign.graphs import AS_GRAPH, GraphBackbone, frozen
from edgekit.models.places import PlaceHead
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.settings.sizes import Size, as_shape, side_of, spelled

Placed = TypeVar("Placed", bound=nn.Module)


class Scores(NamedTuple):
    logits: Tensor  # [photos, classes]
    features: Tensor  # [photos, width]
    maps: Tensor  # the features before pooling, [photos, channels, rows, columns]


def _is_nhwc(backbone: nn.Module) -> bool:
    return getattr(backbone, "output_fmt", "") == "NHWC"


def as_maps(unpooled: Tensor, backbone: nn.Module) -> Tensor:
    """Channels-first maps from what a timm model's `forward_features` returns."""
    if unpooled.ndim == 4:
        return unpooled.permute(0, 3, 1, 2) if _is_nhwc(backbone) else unpooled
    if unpooled.ndim == 3:  # a grid of patch tokens, after any class and register tokens
        count = int(unpooled.shape[1]) - getattr(backbone, "num_prefix_tokens", 0)
        grid = getattr(getattr(backbone, "patch_embed", backbone), "grid_size", None) or ()
        grid = grid if len(grid) == 2 and math.prod(grid) == count else (math.isqrt(count),) * 2
        maps: Tensor = unpooled[:, -math.prod(grid) :].transpose(1, 2).unflatten(2, grid)
        return maps
    return unpooled[..., None, None]


class _Attended(nn.Module):
    """A timm model with attention on its last feature map, or with another pooling."""

    def __init__(self, backbone: Any, source: Source, example: Tensor) -> None:
        super().__init__()
        unpooled = backbone.forward_features(example)
        self.inner, self._pool, self._has_maps = backbone, source.pool, unpooled.ndim == 4
        self.attention = Attention(source.attention, as_maps(unpooled, backbone).shape[1])

    def forward_features(self, images: Tensor) -> Tensor:
        maps: Tensor = self.attention(as_maps(self.inner.forward_features(images), self.inner))
        return maps

    def forward_head(self, maps: Tensor) -> Tensor:
        if self._pool != "auto" or not self._has_maps:
            maps = maps.amax((2, 3), keepdim=True) if self._pool == "max" else maps.mean((2, 3), keepdim=True)
        if not self._has_maps:  # a class token would bypass the attention
            return maps.flatten(1)
        features: Tensor = self.inner.forward_head(maps.permute(0, 2, 3, 1) if _is_nhwc(self.inner) else maps)
        return features

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def placed(model: Placed, device: torch.device) -> Placed:
    """Without channels-last on Apple's GPUs, where some releases of torch get its batch norm's gradients wrong."""
    if device.type == "mps":
        model.to(memory_format=torch.contiguous_format)
    return model.to(device)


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
        return normalised.contiguous() if images.device.type == "mps" else normalised  # see `placed`


class Classifier(nn.Module):
    """Takes images with values from 0 to 255, [photos, 3, *shape]. `size` is the side of a square of that area."""

    def __init__(self, source: Source, size: Size, class_count: int) -> None:
        super().__init__()
        self.source, self.shape, self.size = source, as_shape(size), side_of(as_shape(size))
        self.normalise = Normalise(source.config.mean, source.config.std)
        try:
            self.backbone: Any = source.backbone(self.shape).eval()
            with torch.no_grad():
                example = torch.zeros(1, 3, *self.shape)
                if (source.attention, source.pool) != ("none", "auto") and not isinstance(self.backbone, _Attended):
                    self.backbone = _Attended(self.backbone, source, example).eval()
                features, maps = self.extract(example)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise EdgekitError(
                f"{source.name} cannot take {spelled(self.shape)} px ({first_line(error)}). Try another size."
            ) from error
        self.map_channels = maps.shape[1]
        self.map_shape = (maps.shape[1], maps.shape[2], maps.shape[3])
        self.head = nn.Linear(features.shape[1], class_count)
        self.places: PlaceHead | None = None  # a second head, for several labels a photo

    @property
    def is_graph(self) -> bool:
        """Such a backbone cannot learn, and gives no gradients."""
        return isinstance(self.backbone, GraphBackbone)

    def stored_backbone(self) -> nn.Module:
        """The backbone in a form that opens without the program that made it."""
        if not self.source.name.startswith(AS_GRAPH):
            return cast(nn.Module, self.backbone)
        example = torch.randn(3, 3, *self.shape, generator=torch.Generator().manual_seed(0))
        return frozen(deepcopy(self.backbone).cpu(), self.source.name, example)

    def set_head(self, weight: Tensor, bias: Tensor) -> None:
        """It may have another number of classes."""
        self.head = nn.Linear(weight.shape[1], len(weight))
        self.head.load_state_dict({"weight": weight, "bias": bias})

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

    outputs: tuple[str, ...] = Outputs._fields
    mean: Tensor
    scale: Tensor

    def __init__(self, classifier: Classifier, temperature: float) -> None:
        super().__init__()
        self.classifier, self.temperature = classifier, temperature
        for name, values in classifier.normalise.named_buffers():
            self.register_buffer(name, along_rows(values, classifier.shape[1]).permute(0, 2, 3, 1))
        self.eval()

    def normalised(self, pixels: Tensor) -> Tensor:
        # Cast first, since TensorRT cannot transpose uint8.
        return ((pixels.float() - self.mean) * self.scale).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features = self.classifier.backbone(self.normalised(pixels))
        logits = self.classifier.head(features) * (1 / self.temperature)
        return logits.softmax(1), features
