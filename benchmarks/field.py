"""What a bundle meets in the field: another resizer."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from benchmarks.records import markdown
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.predictor import Predictor


def resize_table(bundle: Path, data: Path) -> str:
    predictor, photos = Predictor(bundle), find_splits(data)["test"].photos()
    preprocessing = predictor.model.preprocessing
    pillow = [answer.label for answer in predictor.stream(photo.path for photo in photos)]
    outputs = predictor.runner.run_all(np.stack([_as_a_phone_would(photo.path, preprocessing) for photo in photos]))
    phone = [predictor.classes[best] for best in outputs.probabilities.argmax(1)]
    truth = np.array([photo.label for photo in photos])
    row = [data.name, *(f"{100 * (truth == labels).mean():.2f}" for labels in (pillow, phone))]
    return markdown(["Data", "Pillow", "Bilinear without antialiasing"], [row])


def _as_a_phone_would(path: str, preprocessing: Preprocessing) -> Pixels:
    """A crop on whole pixels, then two taps each way."""
    image = torch.tensor(np.asarray(Image.open(path).convert("RGB"))).permute(2, 0, 1)[None].float()
    side = round(min(image.shape[2:]) * (1 - 2 * preprocessing.margin))
    top, left = ((length - side) // 2 for length in image.shape[2:])
    square = functional.interpolate(
        image[..., top : top + side, left : left + side], preprocessing.shape, mode="bilinear"
    )
    return square[0].permute(1, 2, 0).round().byte().numpy()
