"""Random views of cached pixels. They run on whichever device holds the pixels."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from edgekit.runtime.arrays import Pixels
from edgekit.settings.recipe import AugmentSettings

_MAX_LOG_ASPECT = 0.2


class Views(NamedTuple):
    images: Tensor  # uint8 [photos, 3, size, size]
    windows: Tensor  # [photos, 2, 3]: where each view lies in its photo, as `affine_grid` takes it


def as_images(pixels: Pixels, device: torch.device | str = "cpu") -> Tensor:
    """uint8 [photos, 3, height, width]; in memory it stays channels-last."""
    return torch.from_numpy(np.require(pixels, requirements="W")).to(device).permute(0, 3, 1, 2)


def as_pixels(images: Tensor) -> Pixels:
    return np.ascontiguousarray(images.permute(0, 2, 3, 1).cpu().numpy())


def along_rows(per_channel: Tensor, width: int) -> Tensor:
    """[n, 3, 1, 1] repeated along a row. Over channels-last pixels, that broadcasts many times faster."""
    return per_channel.expand(-1, -1, 1, width).contiguous(memory_format=torch.channels_last)


def resized(images: Tensor, size: int, antialias: bool = True) -> Tensor:
    result: Tensor = transforms.resize(images, [size, size], antialias=antialias)
    return result


def random_views(images: Tensor, size: int, settings: AugmentSettings) -> Views:
    """A random crop, flip and tint of each square uint8 image, drawn from torch's CPU generator."""
    side = images.shape[-1]
    views, windows = images.new_empty(len(images), size, size, 3).permute(0, 3, 1, 2), []
    for image, slot, draws in zip(images.split(1), views.split(1), torch.rand(len(images), 6).tolist(), strict=True):
        area_draw, aspect_draw, left_draw, top_draw, flip_draw, antialias_draw = draws
        area = 1 - area_draw * (1 - settings.min_crop)
        aspect = math.exp(_MAX_LOG_ASPECT * (2 * aspect_draw - 1))
        width, height = (min(side, math.ceil(side * math.sqrt(area * a))) for a in (aspect, 1 / aspect))
        left, top = int(left_draw * (side - width + 1)), int(top_draw * (side - height + 1))
        # Half the views alias, as phones' resizers do.
        view = resized(image[..., top : top + height, left : left + width], size, antialias_draw < 0.5)
        flipped = settings.flip and flip_draw < 0.5
        slot.copy_(view.flip(-1) if flipped else view)
        windows.append(
            [[-width if flipped else width, 0, 2 * left + width - side], [0, height, 2 * top + height - side]]
        )
    tinted = _tinted(views, settings.colour) if settings.colour else views
    return Views(tinted, torch.tensor(windows, dtype=torch.float32, device=images.device) / side)


def maps_in_view(maps: Tensor, windows: Tensor, side: int) -> Tensor:
    """The part of each whole photo's maps that its view shows, on a grid of `side` cells a side."""
    # Sampled twice as finely and averaged, so that no cell of the source is skipped.
    grid = functional.affine_grid(windows, [len(maps), 1, 2 * side, 2 * side], align_corners=False)
    edge = 1 - 1 / maps.shape[-1]  # the outermost cells' centres; MPS lacks border padding
    sampled = functional.grid_sample(maps.float(), grid.float().clamp(-edge, edge), align_corners=False)
    return functional.avg_pool2d(sampled, 2)


def _tinted(images: Tensor, strength: float) -> Tensor:
    """Varies exposure and contrast, and white balance only a little: colour often is the class."""

    def spread(channels: int) -> Tensor:
        return ((2 * torch.rand(len(images), channels, 1, 1) - 1) * strength).to(images.device)

    gain = along_rows(1 + spread(1) + spread(3) / 4, images.shape[-1])
    return images.float().mul_(gain).add_(50 * spread(1) + 0.5).clamp_(0, 255).to(torch.uint8)
