"""How well the default foreground masks match true ones."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from edgekit.data.augment import as_images
from edgekit.models.classifier import Classifier
from edgekit.models.sources import find_source
from edgekit.runtime.inputs.files import walk_photos
from edgekit.settings.recipe import load_recipe
from edgekit.training.saliency import salience


def mask_overlap(data: Path) -> str:
    """On whole photos, stretched to a square, without the trimaps' border."""
    teacher = load_recipe("rsad").teacher
    size = int(teacher.size)
    model, overlaps = Classifier(find_source("teacher", str(teacher.model), teacher.weights), size, 1).eval(), []
    for photo, trimap in zip(walk_photos(data / "photos"), walk_photos(data / "trimaps"), strict=True):
        pixels = np.asarray(Image.open(photo).convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
        truth = np.asarray(Image.open(trimap))
        with torch.no_grad():
            scores = salience(*model.extract(as_images(pixels[None])))
        mask = functional.interpolate(scores, truth.shape, mode="bilinear")[0, 0].numpy() > 0
        overlaps.append((mask & (truth == 1)).sum() / ((mask | (truth == 1)) & (truth != 3)).sum())
    return f"Mean IoU {np.mean(overlaps):.3f} on {len(overlaps)} photos; {np.mean(overlaps[1::2]):.3f} on every second."
