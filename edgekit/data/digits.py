"""The demo's sample: the UCI handwritten digits (Alpaydin and Kaynak, 1998; CC BY 4.0), as scikit-learn ships them."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from edgekit.data.splits import hold_out

_SIDE = 64


def write_digits(folder: Path) -> None:
    """Writes train/ and test/, each with a folder of PNG files for each digit."""
    digits = load_digits()
    for split, rows in zip(("train", "test"), hold_out(digits.target, 0.2, seed=0), strict=True):
        for row in rows:
            path = folder / split / str(digits.target[row]) / f"{row:04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            ink_on_paper = (255 - digits.images[row] * (255 / 16)).astype(np.uint8)
            Image.fromarray(ink_on_paper).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC).save(path)
