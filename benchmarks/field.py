"""What a bundle meets in the field: another resizer, and things outside its classes."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from benchmarks.records import markdown
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.inputs.files import walk_photos
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.prediction import Prediction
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


def unknown_table(bundle: Path, data: Path, foreign: list[Path]) -> str:
    """Classes of test/ that the bundle lacks get a row of their own."""
    predictor, photos = Predictor(bundle), find_splits(data)["test"].photos()
    genuine = predictor.predict(photo.path for photo in photos if photo.label in predictor.classes)
    others = {"Unseen classes of `test/`": [photo.path for photo in photos if photo.label not in predictor.classes]}
    others |= {f"`{folder.parent.name}/{folder.name}`": list(walk_photos(folder)) for folder in foreign}

    def flagged(answers: list[Prediction]) -> str:
        return f"{100 * np.mean([answer.unknown for answer in answers]):.1f}%"

    rows = [["Its own classes in `test/`", len(genuine), flagged(genuine), "", ""]]
    for name, paths in others.items():
        if answers := predictor.predict(paths):
            truth = [True] * len(genuine) + [False] * len(answers)
            areas = [
                roc_auc_score(truth, [getattr(a, key) for a in genuine + answers]) for key in ("margin", "confidence")
            ]
            rows.append([name, len(answers), flagged(answers), *(f"{area:.3f}" for area in areas)])
    return markdown(["Photos", "Count", "Flagged", "AUROC", "AUROC of the largest softmax"], rows)
