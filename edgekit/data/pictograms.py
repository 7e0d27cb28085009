"""The demo's sample: pictograms at any angle, size and colour, drawn with a font that matplotlib ships."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Unicode code points. Most classes have more designs than labelled pictures, so a model must generalize.
_SIGNS = {
    "arrow": [*range(0x279B, 0x27AF), *range(0x27B3, 0x27BF)],
    "cat": [0x1F431, *range(0x1F638, 0x1F641)],
    "chessman": [*range(0x2654, 0x2660)],
    "cross": [0x2626, 0x2628, 0x2629, *range(0x2719, 0x2721)],
    "flower": [0x2698, *range(0x273B, 0x2742)],
    "hand": [*range(0x261A, 0x2620), 0x270C, 0x270D],
    "heart": [0x2661, 0x2665, *range(0x2763, 0x2768)],
    "note": [*range(0x2669, 0x266D)],
    "pen": [*range(0x270E, 0x2713)],
    "scissors": [*range(0x2701, 0x2705)],
    "smiley": [*range(0x1F600, 0x1F624)],
    "star": [0x2605, 0x2606, *range(0x2729, 0x2731)],
}
_EACH = {"train": 5, "val": 5, "test": 30}
_UNLABELLED, _SIDE = 480, 128


def write_pictograms(data: Path, unlabelled: Path) -> None:
    """Writes train/, val/ and test/ with a folder for each class, and a folder of pictures without labels."""
    random, names = np.random.default_rng(0), list(_SIGNS)
    for split, count in _EACH.items():
        for name in names:
            for index in range(count):
                _save(_drawn(name, random), data / split / name / f"{index:02}.png")
    for index in range(_UNLABELLED):
        _save(_drawn(random.choice(names), random), unlabelled / f"{index:03}.png")


def _drawn(name: str, random: np.random.Generator) -> Image.Image:
    corners = random.integers(150, 240) + random.integers(-15, 16, (2, 2, 3))
    picture = Image.fromarray(corners.astype(np.uint8)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    font, stencil = ImageFont.truetype(file, 2 * _SIDE * random.uniform(0.6, 0.9)), Image.new("L", (2 * _SIDE,) * 2)
    ImageDraw.Draw(stencil).text((_SIDE, _SIDE), chr(random.choice(_SIGNS[name])), 255, font, anchor="mm")
    right, down = random.integers(-20, 20, 2).tolist()
    stencil = stencil.rotate(random.uniform(0, 360), Image.Resampling.BILINEAR, translate=(right, down))
    picture.paste(tuple(random.integers(0, 110, 3).tolist()), mask=stencil.reduce(2))
    return picture


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, compress_level=1)
