"""From a photo to the pixels that a model takes. Training and prediction share this one definition."""

from __future__ import annotations

import io
import math
import os
import struct
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import IO, Any, Callable, Iterable, Iterator, Optional, Sequence, Union

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgekit.runtime.arrays import Pixels, Shape
from edgekit.runtime.errors import EdgekitError, PhotoError, first_line
from edgekit.runtime.inputs.depth import FULL_RANGE, Levels, deep_values, is_deep, to_eight_bits
from edgekit.runtime.threads import in_order

Photo = Union[str, Path, bytes, IO[bytes], Image.Image, Pixels]

FITS = ("crop", "pad", "stretch")
PAD_COLOUR = (128, 128, 128)
MAX_PIXELS = 300_000_000
# Pillow refuses at twice this setting, and its default would refuse a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_MAX_SIDE = 4096  # of a model's input
_HUGE_PIXELS = 50_000_000
_one_huge_photo = Lock()  # so that memory does not grow with the number of cores

_BILINEAR = getattr(Image, "Resampling", Image).BILINEAR  # JetPack 5 has a Pillow without the enum
_BYTES = (bytes, bytearray, memoryview)
_ORIENTATION = 0x0112  # in EXIF
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)


@dataclass(frozen=True)
class Preprocessing:
    """All that happens outside the graph, after decoding and turning the photo upright."""

    size: int  # the input's height, and its width unless that is given
    fit: str = "crop"  # the largest centre part of that shape; "pad": the whole photo on grey; "stretch": all of it
    margin: float = 0.0  # the share that "crop" first cuts from each edge
    levels: Optional[Levels] = None  # of photos with more than 8 bits
    width: Optional[int] = None

    def __post_init__(self) -> None:
        has_usable_sides = all(type(side) is int and 0 < side <= _MAX_SIDE for side in self.shape)
        if self.fit not in FITS or not has_usable_sides or not 0 <= self.margin < 0.5:
            raise ValueError(f"unusable preprocessing: {self}")

    @property
    def shape(self) -> Shape:
        return self.size, self.size if self.width is None else self.width

    def with_shape(self, shape: Shape) -> Preprocessing:
        height, width = shape
        return replace(self, size=height, width=None if width == height else width)

    @property
    def source_side(self) -> int:
        """The shortest side at which a photo still fills the input without enlarging."""
        return math.ceil(max(self.shape) / (1 - 2 * self.margin))


def prepare(photo: Photo, preprocessing: Preprocessing, channel_order: str = "rgb") -> Pixels:
    """uint8 RGB [height, width, 3]. `channel_order` describes arrays; files and images know their own."""
    if not isinstance(photo, np.ndarray):
        with decoded(photo, preprocessing.source_side, preprocessing.levels) as image:
            return _fitted(image, preprocessing)
    with _as_photo_error():
        pixels = _rgb_array(photo, preprocessing.levels, channel_order)
        if pixels.shape[:2] == preprocessing.shape and not preprocessing.margin:
            return pixels.copy()  # a camera may refill its buffer
        return _fitted(Image.fromarray(pixels), preprocessing)


@contextmanager
def decoded(photo: Photo, side: int, levels: Levels | None) -> Iterator[Image.Image]:
    """The whole photo, upright and in RGB. It may have shrunk, but not below `side`. Raises `PhotoError`."""
    with _as_photo_error():
        if isinstance(photo, Image.Image):
            yield _upright_rgb(photo, side, levels)
        else:
            with opened(photo) as image:
                image.draft("RGB", (side, side))  # a JPEG decodes up to 8 times smaller
                yield _upright_rgb(image, side, levels)


@contextmanager
def opened(file: Any) -> Iterator[Image.Image]:
    """A path, a file's bytes or an open file, as an image that is not yet decoded. Raises `PhotoError`."""
    if not isinstance(file, (str, os.PathLike, *_BYTES)) and not hasattr(file, "read"):
        raise PhotoError(f"a photo is a path, a file's bytes, a Pillow image or an array, not {type(file).__name__}")
    _enable_heic()
    with _as_photo_error(), Image.open(io.BytesIO(file) if isinstance(file, _BYTES) else file) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        with _one_huge_photo if image.width * image.height > _HUGE_PIXELS else nullcontext():
            yield image


@contextmanager
def _as_photo_error() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise PhotoError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:
        raise PhotoError("too large for the memory that is free") from None
    except UnidentifiedImageError:
        raise PhotoError("empty, damaged or not a photo") from None
    except _DECODING_ERRORS as error:
        raise PhotoError(getattr(error, "strerror", None) or first_line(error)) from error


def prepared(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    """`prepare` for a batch of RGB arrays."""
    return np.array([prepare(photo, preprocessing) for photo in pixels], np.uint8).reshape(-1, *preprocessing.shape, 3)


def prepare_many(
    photos: Iterable[Photo], preprocessing: Preprocessing, channel_order: str = "rgb", threads: int = 0
) -> Iterator[Pixels | PhotoError]:
    """`prepare` on all cores, in order, and only a little ahead of the reader."""

    def attempt(photo: Photo) -> Pixels | PhotoError:
        try:
            return prepare(photo, preprocessing, channel_order)
        except PhotoError as error:
            return error

    def started(photo: Photo) -> Callable[[], Pixels | PhotoError]:
        # A camera may refill its image, buffer or file as soon as it is asked for the next frame.
        if isinstance(photo, (str, os.PathLike)) and not isinstance(photos, Sequence):
            with suppress(OSError, ValueError):
                photo = Path(photo).read_bytes() if Path(photo).stat().st_size < _HUGE_PIXELS else photo
        if isinstance(photo, (str, os.PathLike, bytes)):
            return partial(attempt, photo)
        if isinstance(photo, np.ndarray):
            return partial(attempt, photo.copy())
        result = attempt(photo)
        return lambda: result

    yield from in_order(lambda finish: finish(), map(started, photos), threads)


@lru_cache(maxsize=None)
def _enable_heic() -> None:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()


def _rgb_array(array: Any, levels: Levels | None, channel_order: str) -> Pixels:
    if channel_order not in ("rgb", "bgr"):
        raise EdgekitError(f"channel_order is 'rgb' or 'bgr', not {channel_order!r}.")
    if array.dtype == np.uint16 and array.size and levels not in (None, FULL_RANGE):
        array = to_eight_bits([np.dstack([array] * 3) if array.ndim == 2 else array], levels)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise PhotoError(f"an array must be uint8 [height, width, 3], not {array.dtype} {list(array.shape)}")
    return np.ascontiguousarray(array[..., ::-1] if channel_order == "bgr" else array)


def _upright_rgb(image: Image.Image, side: int, levels: Levels | None) -> Image.Image:
    if is_deep(image) and (image.mode[0] in "IF" or (levels and (levels != FULL_RANGE or image.mode == "RGB"))):
        image = _eight_bit(image, levels)
    if image.width * image.height > _HUGE_PIXELS and image.mode in ("L", "RGB", "RGBA", "CMYK"):
        image = image.reduce(max(min(image.size) // (4 * side), 1))  # first, as each later step copies it
    if image.getexif().get(_ORIENTATION, 1) != 1:  # asking first saves a copy
        image = ImageOps.exif_transpose(image)
    if "A" in image.mode or "transparency" in image.info:
        # What lies under transparent pixels is arbitrary; viewers show white.
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image, levels: Levels | None) -> Image.Image:
    """Pillow's own conversion would clip deep grey to white."""
    result = Image.fromarray(to_eight_bits(deep_values(image), levels, is_float=image.mode == "F"))
    result.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    result.info["exif"] = result.getexif().tobytes()
    return result


def _fitted(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    shape = preprocessing.shape[::-1]
    if preprocessing.fit == "stretch":
        return np.asarray(image.resize(shape, _BILINEAR))
    if preprocessing.fit == "pad":
        return np.asarray(_padded(image, *shape))
    return np.asarray(ImageOps.fit(image, shape, _BILINEAR, preprocessing.margin))


def _padded(image: Image.Image, width: int, height: int) -> Image.Image:
    """As today's `ImageOps.pad`. JetPack's older Pillow rounds differently."""
    shrinking, result = max(image.width / width, image.height / height), Image.new("RGB", (width, height), PAD_COLOUR)
    columns, rows = (max(round(side / shrinking), 1) for side in image.size)
    result.paste(image.resize((columns, rows), _BILINEAR), (round((width - columns) / 2), round((height - rows) / 2)))
    return result


def upright_shape(file: str) -> Shape:
    """From the header alone. Raises `PhotoError`."""
    with opened(file) as image:
        is_turned = image.getexif().get(_ORIENTATION, 1) in (5, 6, 7, 8)
        return image.size if is_turned else (image.height, image.width)
