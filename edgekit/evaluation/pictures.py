"""Small pictures for the report."""

import base64
import io

import numpy as np
from PIL import Image

from edgekit.runtime.arrays import Floats, Pixels

_SIDE = 160
_HOT = np.array([[0, 0, 60], [120, 20, 130], [240, 90, 30], [255, 240, 120]])


def picture(pixels: Pixels) -> str:
    """As a data URI."""
    image, written = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(written, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(written.getvalue()).decode()}"


def overlaid(pixels: Pixels, heat: Floats) -> Pixels:
    """One photo, dimmed where the heat is low."""
    level = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))
    colours = np.stack([np.interp(level, np.linspace(0, 1, len(_HOT)), channel) for channel in _HOT.T], -1)
    blend: Pixels = (0.55 * pixels + 0.45 * colours).astype(np.uint8)
    return blend
