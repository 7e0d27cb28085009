"""From a photo to the pixels that a model takes. Training and prediction share this one definition."""

from __future__ import annotations

import math
import struct
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Iterable, Iterator, Union

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgekit.runtime.arrays import Pixels
from edgekit.runtime.errors import EdgekitError, PhotoError, first_line
from edgekit.runtime.threads import in_order

Photo = Union[str, Path, Image.Image, Pixels]

FITS = ("crop", "pad")
PAD_COLOUR = (128, 128, 128)
MAX_PIXELS = 300_000_000
# Pillow refuses at twice this setting, and its default would refuse a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_MAX_SIDE = 4096  # of a model's input
_HUGE_PIXELS = 50_000_000
_one_huge_photo = Lock()  # so that memory does not grow with the number of cores

_BILINEAR = getattr(Image, "Resampling", Image).BILINEAR  # JetPack 5 has a Pillow without the enum
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)


@dataclass(frozen=True)
class Preprocessing:
    """All that happens outside the graph, after decoding and turning the photo upright."""

    size: int
    fit: str = "crop"  # the largest centre square, or "pad": the whole photo on a grey square
    margin: float = 0.0  # the share that "crop" first cuts from each edge

    def __post_init__(self) -> None:
        if (
            self.fit not in FITS
            or type(self.size) is not int
            or not 0 < self.size <= _MAX_SIDE
            or not 0 <= self.margin < 0.5
        ):
            raise ValueError(f"unusable preprocessing: {self}")

    @property
    def source_side(self) -> int:
        """The shortest side at which a photo still fills the input without enlarging."""
        return math.ceil(self.size / (1 - 2 * self.margin))


def prepare(photo: Photo, preprocessing: Preprocessing, channel_order: str = "rgb") -> Pixels:
    """uint8 RGB [size, size, 3]. `channel_order` describes arrays; files and images know their own."""
    if isinstance(photo, np.ndarray):
        return _square(Image.fromarray(_rgb_array(photo, channel_order)), preprocessing)
    try:
        if isinstance(photo, Image.Image):
            return _square(_upright_rgb(photo), preprocessing)
        _enable_heic()
        with Image.open(photo) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            with _one_huge_photo if image.width * image.height > _HUGE_PIXELS else nullcontext():
                image.draft("RGB", (preprocessing.source_side,) * 2)  # a JPEG decodes up to 8 times smaller
                return _square(_upright_rgb(_reduced(image, preprocessing)), preprocessing)
    except Image.DecompressionBombError:
        raise PhotoError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise PhotoError("empty, damaged or not a photo") from None
    except _DECODING_ERRORS as error:
        raise PhotoError(getattr(error, "strerror", None) or first_line(error)) from error


def prepared(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    """`prepare` for a batch of RGB arrays."""
    size = preprocessing.size
    return np.array([prepare(photo, preprocessing) for photo in pixels], np.uint8).reshape(-1, size, size, 3)


def prepare_many(
    photos: Iterable[Photo], preprocessing: Preprocessing, channel_order: str = "rgb", threads: int = 0
) -> Iterator[Pixels | PhotoError]:
    """`prepare` on all cores, in order, and only a little ahead of the reader."""

    def attempt(photo: Photo) -> Pixels | PhotoError:
        try:
            return prepare(photo, preprocessing, channel_order)
        except PhotoError as error:
            return error

    # A camera may refill its buffer before the frame has been used.
    photos = (photo.copy() if isinstance(photo, np.ndarray) else photo for photo in photos)
    yield from in_order(attempt, photos, threads)


@lru_cache(maxsize=None)
def _enable_heic() -> None:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()


def _rgb_array(array: Pixels, channel_order: str) -> Pixels:
    if channel_order not in ("rgb", "bgr"):
        raise EdgekitError(f"channel_order is 'rgb' or 'bgr', not {channel_order!r}.")
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise PhotoError(f"an array must be uint8 [height, width, 3], not {array.dtype} {list(array.shape)}")
    return np.ascontiguousarray(array[..., ::-1] if channel_order == "bgr" else array)


def _reduced(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """A huge photo shrinks first, as each later step copies it."""
    if image.width * image.height <= _HUGE_PIXELS or image.mode not in ("L", "RGB", "RGBA", "CMYK"):
        return image
    return image.reduce(max(min(image.size) // (4 * preprocessing.source_side), 1))


def _upright_rgb(image: Image.Image) -> Image.Image:
    if image.getexif().get(0x0112, 1) != 1:  # the EXIF orientation; asking first saves a copy
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bit(image)
    if "A" in image.mode or "transparency" in image.info:
        # What lies under transparent pixels is arbitrary; viewers show white.
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales deep grey images, which Pillow's own conversion would clip to white."""
    values = np.asarray(image, np.float32)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits a channel")
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))


def _square(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    shape = (preprocessing.size, preprocessing.size)
    if preprocessing.fit == "pad":
        return np.asarray(ImageOps.pad(image, shape, _BILINEAR, PAD_COLOUR))
    return np.asarray(ImageOps.fit(image, shape, _BILINEAR, preprocessing.margin))
