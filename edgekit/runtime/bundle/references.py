"""A bundle's reference images: drawn by formula, so that no training photo is ever shipped."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from edgekit.runtime.arrays import Floats, Pixels
from edgekit.runtime.bundle.manifest import Tolerances
from edgekit.runtime.bundle.reading import REFERENCES
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.inputs.photos import Preprocessing, prepare
from edgekit.runtime.storage.documents import write_json

CAMERA_PHOTO = "reference/camera.jpg"
# File: (stored width, stored height, EXIF orientation).
IMAGES = {"reference/square.png": (256, 256, 1), "reference/rotated.jpg": (480, 270, 6), CAMERA_PHOTO: (1920, 1080, 1)}
# INT8 gets the most room, as one differently rounded value shifts all the layers after it.
TOLERANCES = {"fp32": Tolerances(0.01, 0.02), "fp16": Tolerances(0.03, 0.05), "int8": Tolerances(0.15, 0.25)}
PIXEL_TOLERANCE = 3.0  # in grey levels, of a thumbnail
_THUMBNAIL_SIDE = 4


def write_references(folder: Path, runner: Runner, preprocessing: Preprocessing, classes: list[str]) -> None:
    (folder / REFERENCES).parent.mkdir()
    images: list[dict[str, Any]] = []
    for name in IMAGES:
        (folder / name).write_bytes(reference_image(name))
        pixels = prepare(folder / name, preprocessing)
        probabilities, embedding = (output[0].astype(float) for output in runner.run(pixels[None]))
        images.append(
            {
                "file": name,
                "thumbnail": thumbnail(pixels).tolist(),
                "probabilities": dict(zip(classes, probabilities.round(7).tolist())),
                "embedding": [float(f"{value:.6g}") for value in embedding],
            }
        )
    write_json(folder / REFERENCES, {"format": 1, "images": images})


def reference_image(name: str) -> bytes:
    (width, height, orientation), exif, written = IMAGES[name], Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image = _draw(width, height, list(IMAGES).index(name))
    image.save(written, "PNG" if name.endswith(".png") else "JPEG", exif=exif, quality=85)
    return written.getvalue()


def thumbnail(pixels: Pixels) -> Floats:
    """Mean colours on a coarse grid. They expose wrong preprocessing whatever the model makes of it."""
    small = Image.fromarray(pixels).resize((_THUMBNAIL_SIDE,) * 2, getattr(Image, "Resampling", Image).BOX)
    return np.asarray(small, np.float64).ravel()


def _draw(width: int, height: int, seed: int) -> Image.Image:
    """Shapes on a warm gradient: no flip, turn, crop or channel swap leaves it the same."""
    random = np.random.RandomState(seed)
    corners = np.array([[[250, 60, 20], [230, 220, 30]], [[90, 10, 60], [40, 170, 130]]], np.uint8)
    image = Image.fromarray(corners).resize((width, height))
    pen = ImageDraw.Draw(image)
    for index in range(60):
        x, y = random.randint(width), random.randint(height)
        half_width, half_height = random.randint(2, min(width, height) // 8, 2).tolist()
        shape = pen.ellipse if index % 2 else pen.rectangle
        shape(
            (x - half_width, y - half_height, x + half_width, y + half_height),
            tuple(random.randint(256, size=3).tolist()),
        )
    return image
