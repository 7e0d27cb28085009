"""What the report needs of the teacher and the whole data. It goes into the run, as both may be gone later."""

from typing import Any

import numpy as np
import torch

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_order
from edgekit.evaluation.pictures import picture
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.measure.timing import median_ms
from edgekit.settings.recipe import Recipe
from edgekit.tasks.base import Task
from edgekit.training.teacher.outputs import TeacherOutputs

_MASKS = 8


def diagnose(task: Task, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
    diagnostics = task.diagnose(data, teacher, recipe)
    if teacher:
        diagnostics["teacher"] = diagnostics.get("teacher", {}) | cost_of(teacher.classifier)
    return diagnostics


def cost_of(model: Classifier) -> dict[str, float]:
    """In torch, at batch 1 on one thread. The model must be on the CPU."""
    images, threads = as_images(np.zeros((1, *model.shape, 3), np.uint8)), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        (ms,) = median_ms([torch.no_grad()(lambda: model(images))], 0.1)
    finally:
        torch.set_num_threads(threads)
    return {"p50_ms": ms, "size_mb": round(sum(4 * weight.numel() for weight in model.parameters()) / 1e6, 2)}


def mask_pictures(masks: Pixels, data: TrainingData) -> list[list[str]]:
    """Some photos, each with its foreground."""
    positions = balanced_order(data.labels[data.train], 0)[:_MASKS]
    return [[picture(data.pixels[data.train[i]] * kept) for kept in (np.uint8(1), masks[i])] for i in positions]
