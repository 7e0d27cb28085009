"""Random views of cached pixels. They run on whichever device holds the pixels."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from edgekit.runtime.arrays import Pixels, Shape
from edgekit.settings.recipe import AugmentSettings
from edgekit.settings.sizes import Size, as_shape

_MAX_LOG_ASPECT = 0.2
_CELL = 32  # pixels in a place of a backbone's last feature map


class Views(NamedTuple):
    images: Tensor  # uint8 [photos, 3, height, width]
    windows: Tensor  # [photos, 2, 3]: where each view lies in its photo, as `affine_grid` takes it


class _Crop(NamedTuple):
    whole: Shape  # of the image
    left: int
    top: int
    width: int
    height: int
    flipped: bool
    antialias: bool

    @property
    def window(self) -> list[list[float]]:
        (rows, columns) = self.whole
        width, height = self.width / columns, self.height / rows
        across = [-width if self.flipped else width, 0, 2 * self.left / columns + width - 1]
        return [across, [0, height, 2 * self.top / rows + height - 1]]


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Without waiting, except on Apple's GPUs, where such a copy may read a temporary that is already freed."""
    kind = torch.device(device).type
    return pinned(tensor, device).to(device, non_blocking=kind not in ("mps", "cpu"))


def pinned(tensor: Tensor, device: torch.device | str) -> Tensor:
    """From pageable memory, CUDA would wait for the copy after all."""
    return tensor.pin_memory() if torch.device(device).type == "cuda" and tensor.is_cpu else tensor


def as_images(pixels: Pixels, device: torch.device | str = "cpu") -> Tensor:
    """uint8 [photos, 3, height, width]; in memory it stays channels-last."""
    return to_device(torch.from_numpy(np.require(pixels, requirements="W")), device).permute(0, 3, 1, 2)


def as_pixels(images: Tensor) -> Pixels:
    return np.ascontiguousarray(images.permute(0, 2, 3, 1).cpu().numpy())


def shape_of(images: Tensor) -> Shape:
    return images.shape[-2], images.shape[-1]


def along_rows(per_channel: Tensor, width: int) -> Tensor:
    """[n, 3, 1, 1] repeated along a row. Over channels-last pixels, that broadcasts many times faster."""
    return per_channel.expand(-1, -1, 1, width).contiguous(memory_format=torch.channels_last)


def resized(images: Tensor, size: Size, antialias: bool = True) -> Tensor:
    result: Tensor = transforms.resize(images, list(as_shape(size)), antialias=antialias)
    return result


def random_views(images: Tensor, size: Size, settings: AugmentSettings) -> Views:
    """A random crop, flip and tint of each uint8 image, drawn from torch's CPU generator."""
    crops = [_draw_crop(shape_of(images), settings, *draws) for draws in torch.rand(len(images), 6).tolist()]
    windows = to_device(torch.tensor([crop.window for crop in crops], dtype=torch.float32), images.device)
    if settings.rotation:
        windows = _turned(windows, settings.rotation, images.shape[-1] / images.shape[-2])
    if images.device.type == "cpu" and not settings.rotation:
        views = _cut_one_by_one(images, crops, size)
    else:  # a GPU would spend its time launching kernels for single photos
        views = _cut_together(images, crops, windows, size)
    if settings.contrast:
        views = _contrasted(views, settings.contrast)
    return Views(_tinted(views, settings.colour) if settings.colour else views, windows)


def cut_mixed(images: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each image a strip, at most half, of the image before it. Also returns where: [1, 1, height, width]."""
    cells, turns = int(torch.randint(1, max(min(shape_of(images)) // _CELL // 2, 1) + 1, ())), int(torch.randint(4, ()))
    rows, columns = shape_of(images)[:: -1 if turns % 2 else 1]
    strip = torch.arange(columns, device=images.device).expand(rows, columns) < min(_CELL * cells, columns // 2)
    strip = strip.rot90(turns)[None, None]
    return torch.where(strip, images.roll(1, 0), images).contiguous(memory_format=torch.channels_last), strip


def maps_in_view(maps: Tensor, windows: Tensor, size: Size) -> Tensor:
    """The part of each whole photo's maps that its view shows, on a grid of that size."""
    rows, columns = as_shape(size)
    # Sampled twice as finely and averaged, so that no cell of the source is skipped.
    return functional.avg_pool2d(_sampled(maps, windows, (2 * rows, 2 * columns)), 2)


def _draw_crop(whole: Shape, settings: AugmentSettings, *draws: float) -> _Crop:
    area_draw, aspect_draw, left_draw, top_draw, flip_draw, antialias_draw = draws
    (rows, columns), area = whole, 1 - area_draw * (1 - settings.min_crop)
    aspect = math.exp(_MAX_LOG_ASPECT * (2 * aspect_draw - 1)) if settings.min_crop < 1 else 1
    width, height = (
        min(side, math.ceil(side * math.sqrt(area * a))) for side, a in ((columns, aspect), (rows, 1 / aspect))
    )
    left, top = int(left_draw * (columns - width + 1)), int(top_draw * (rows - height + 1))
    # Half the views alias, as phones' resizers do.
    return _Crop(whole, left, top, width, height, settings.flip and flip_draw < 0.5, antialias_draw < 0.5)


def _cut_one_by_one(images: Tensor, crops: list[_Crop], size: Size) -> Tensor:
    views = images.new_empty(len(images), *as_shape(size), images.shape[1]).permute(0, 3, 1, 2)
    for image, slot, crop in zip(images.split(1), views.split(1), crops, strict=True):
        part = image[..., crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
        view = resized(part, size, crop.antialias)
        slot.copy_(view.flip(-1) if crop.flipped else view)
    return views


def _cut_together(images: Tensor, crops: list[_Crop], windows: Tensor, size: Size) -> Tensor:
    antialias = to_device(torch.tensor([crop.antialias for crop in crops]), images.device).view(-1, 1, 1, 1)
    views = torch.where(antialias, maps_in_view(images, windows, size), _sampled(images, windows, size))
    return views.round_().to(torch.uint8, memory_format=torch.channels_last)


def _sampled(maps: Tensor, windows: Tensor, size: Size) -> Tensor:
    with torch.autocast(maps.device.type, enabled=False):  # 16 bits cannot address every pixel
        grid = functional.affine_grid(windows, [len(maps), 1, *as_shape(size)], align_corners=False)
        # The outermost cells' centres, since MPS lacks border padding.
        edge = to_device(1 - 1 / torch.tensor(shape_of(maps)[::-1]), grid.device)
        return functional.grid_sample(maps.float(), grid.clamp(-edge, edge), align_corners=False)


def _turned(windows: Tensor, degrees: float, aspect: float) -> Tensor:
    angles = to_device((2 * torch.rand(len(windows)) - 1) * math.radians(degrees), windows.device)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    across, down = windows[:, 0, :2], windows[:, 1, :2]
    turned = torch.stack([cos * across - sin * down / aspect, sin * across * aspect + cos * down], 1)
    return torch.cat([turned, windows[..., 2:]], 2)


def _contrasted(images: Tensor, strength: float) -> Tensor:
    factors = to_device(1 + (2 * torch.rand(len(images), 1, 1, 1) - 1) * strength, images.device)
    values = images.float()
    greys = values.mean((1, 2, 3), keepdim=True)
    return values.sub_(greys).mul_(factors).add_(greys + 0.5).clamp_(0, 255).to(torch.uint8)


def _tinted(images: Tensor, strength: float) -> Tensor:
    """Varies exposure and contrast, and white balance only a little: colour often is the class."""

    def spread(channels: int) -> Tensor:
        return to_device((2 * torch.rand(len(images), channels, 1, 1) - 1) * strength, images.device)

    gain = along_rows(1 + spread(1) + spread(3) / 4, images.shape[-1])
    return images.float().mul_(gain).add_(50 * spread(1) + 0.5).clamp_(0, 255).to(torch.uint8)
