"""What the report needs of the teacher and the whole data. It goes into the run, as both may be gone later."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_order, balanced_sample
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.runtime.photos import Preprocessing, prepared
from edgekit.runtime.timing import median_ms
from edgekit.training.explaining import classifier_heat

EXPLAINED = 6  # the first photos of the run's validation sample
_SUSPECTS, _MASKS = 12, 8
MOST_PHOTOS_FOR_THE_STUDENT = 1500
_SIDE = 160


def picture(pixels: Pixels) -> str:
    """As a data URI."""
    image, written = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(written, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(written.getvalue()).decode()}"


def cost_of(model: Classifier) -> dict[str, float]:
    """In torch, at batch 1 on one thread. The model must be on the CPU."""
    images, threads = as_images(np.zeros((1, model.size, model.size, 3), np.uint8)), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        (ms,) = median_ms([torch.no_grad()(lambda: model(images))], 0.1)
    finally:
        torch.set_num_threads(threads)
    return {"p50_ms": ms, "size_mb": round(sum(4 * weight.numel() for weight in model.parameters()) / 1e6, 2)}


def teacher_findings(teacher: Classifier, data: TrainingData, seed: int) -> dict[str, Any]:
    if data.val_classes:
        return cost_of(teacher)
    shown = balanced_order(data.labels[data.val], seed)[:EXPLAINED]
    heat = classifier_heat(teacher, data.val_pixels[shown], data.labels[data.val[shown]])
    return {**cost_of(teacher), "heat": heat.astype(float).round(2).tolist()}


def teacher_suspects(logits: Callable[[Indices], Tensor], data: TrainingData) -> list[dict[str, Any]]:
    return _suspects(logits, data.train, data)


def student_suspects(student: Classifier, data: TrainingData, preprocessing: Preprocessing) -> list[dict[str, Any]]:
    @torch.no_grad()
    def logits(rows: Indices) -> Tensor:
        images = as_images(prepared(data.pixels[rows], preprocessing), student.head.weight.device)
        scores: Tensor = student(images).logits.cpu()
        return scores

    return _suspects(logits, balanced_sample(data.train, data.labels, MOST_PHOTOS_FOR_THE_STUDENT), data)


def mask_pictures(masks: Pixels, data: TrainingData) -> list[list[str]]:
    """Some photos, each with its foreground."""
    positions = balanced_order(data.labels[data.train], 0)[:_MASKS]
    return [[picture(data.pixels[data.train[i]] * kept) for kept in (np.uint8(1), masks[i])] for i in positions]


def _suspects(logits: Callable[[Indices], Tensor], rows: Indices, data: TrainingData) -> list[dict[str, Any]]:
    """The training photos on which a model most firmly disagrees with the label that it was taught."""
    doubts = []
    for batch in np.array_split(rows, 1 + len(rows) // 32):
        scores = logits(batch).numpy()
        leads = scores.max(1) - scores[range(len(batch)), data.labels[batch]]
        doubts += [doubt for doubt in zip(leads, batch, scores.argmax(1), strict=True) if doubt[0] > 0]
    return [
        {
            "path": data.paths(row[None])[0],
            "label": data.classes[data.labels[row]],
            "opinion": data.classes[opinion],
            "picture": picture(data.pixels[row]),
        }
        for _, row, opinion in sorted(doubts, reverse=True)[:_SUSPECTS]
    ]
