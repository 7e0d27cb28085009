"""Photos with more than 8 bits a channel. A camera may fill any part of the 16, so a model stores the range."""

from __future__ import annotations

import io
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, Iterator

import numpy as np
from PIL import Image

from edgekit.runtime.arrays import Pixels
from edgekit.runtime.inputs.files import suffix_of

_STRIP_PIXELS = 4_000_000  # so that a huge photo is never held as floats
_PNG_DEPTH_AT = 24


@dataclass(frozen=True)
class Levels:
    """The stored values that become black and white."""

    black: float
    white: float

    def __post_init__(self) -> None:
        if not self.black < self.white:
            raise ValueError(f"unusable levels: {self}")


FULL_RANGE = Levels(0.0, 65535.0)  # of a model that trained on 8-bit photos alone


def is_deep(image: Image.Image) -> bool:
    """Colour counts only while the file is not yet decoded, as Pillow then drops the low 8 bits."""
    return _is_deep_grey(image) or any(_raw_mode(tile)[:-1].endswith(";16") for tile in getattr(image, "tile", ()))


def may_be_deep(path: str) -> bool:
    """Quickly, from the file's name and first bytes."""
    if suffix_of(path) != ".png":
        return suffix_of(path) in (".tif", ".tiff", ".pgm")
    with suppress(OSError), Path(path).open("rb", buffering=0) as file:
        return file.read(_PNG_DEPTH_AT + 1)[_PNG_DEPTH_AT:] == b"\x10"
    return False


def deep_values(image: Image.Image) -> Iterator[Any]:
    """The stored numbers of a deep image, in strips of rows: [rows, width], or [rows, width, 3]."""
    low_bytes = None if _is_deep_grey(image) else _low_bytes(image)
    step = max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, step):
        box = (0, top, image.width, min(top + step, image.height))
        values = np.asarray(image.crop(box))
        yield (
            values if low_bytes is None else (values.astype(np.uint16) << 8 | np.asarray(low_bytes.crop(box)))[..., :3]
        )


def to_eight_bits(strips: Iterable[Any], levels: Levels | None, is_float: bool = False) -> Pixels:
    """Raises `ValueError` for values far from the range. `levels` is None in formats 1 and 2, which check less."""
    is_learnt = levels not in (None, FULL_RANGE)
    black, white = (levels.black, levels.white) if levels and is_learnt else (0, 1 if is_float else 65535)
    scaled, least, most, outside = [], math.inf, -math.inf, []
    for strip in strips:
        shares = (strip.astype(np.float32) - black) * np.float32(255 / (white - black))
        if not np.isfinite(shares).all():
            raise ValueError("some of its values are not finite")
        least, most = min(least, float(strip.min())), max(most, float(strip.max()))
        outside.append((np.abs(shares - 127.5) > 1.5 * 255).mean())
        scaled.append(shares.round().clip(0, 255).astype(np.uint8))
    if is_learnt and np.mean(outside) > 0.5:
        raise ValueError(f"its values reach from {least:g} to {most:g}, and the model knows {black:g} to {white:g}")
    if not is_learnt and not black <= least <= most <= white:
        raise ValueError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits a channel")
    if levels == FULL_RANGE and not is_float and 0 < most < 2**14:
        raise ValueError(
            f"it fills only part of its 16 bits (up to {most:g}), and the model trained on 8-bit photos; "
            "save it with 8 bits, or train on such files"
        )
    return np.concatenate(scaled)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _raw_mode(tile: Any) -> str:
    mode = tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3]
    return mode if isinstance(mode, str) and mode.startswith("RGB") else ""


def _low_bytes(image: Any) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour. Told that the byte order is the other one, it keeps the low."""
    position = image.fp.tell()
    image.fp.seek(0)
    twin: Any = Image.open(io.BytesIO(image.fp.read()))
    image.fp.seek(position)
    tiles = []
    for tile in twin.tile:
        mode = _raw_mode(tile)
        swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")  # N is native, which is little-endian
        arguments = (swapped, *tile[3][1:]) if isinstance(tile[3], tuple) else swapped
        tiles.append(tile._replace(args=arguments) if hasattr(tile, "_replace") else (*tile[:3], arguments))
    twin.tile = tiles
    low: Image.Image = twin
    return low
