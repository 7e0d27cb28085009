"""What the teacher and the whole data say for the report: heat maps, and labels that may be wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from edgekit.data.dataset import TrainingData
from edgekit.data.sample import SUSPECT_SAMPLE
from edgekit.data.splits import balanced_order, balanced_sample
from edgekit.evaluation.grad_cam import classifier_heat
from edgekit.evaluation.pictures import picture
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Indices
from edgekit.training.compute import pick_compute
from edgekit.training.inference import infer, model_inputs
from edgekit.training.teacher.outputs import TeacherOutputs

EXPLAINED = 6  # the first photos of the run's validation sample
_SUSPECTS = 12


def diagnose_with_teacher(teacher: TeacherOutputs, data: TrainingData, seed: int) -> dict[str, Any]:
    shown = balanced_order(data.labels[data.val], seed)[:EXPLAINED]
    heat = classifier_heat(teacher.classifier, data.val_pixels[shown], data.labels[data.val[shown]])
    suspects = _suspects(teacher.logits, data.train, data)
    return {"teacher": {"heat": heat.astype(float).round(2).tolist()}, "suspects": suspects}


def diagnose_alone(student: Classifier, data: TrainingData, precision: str) -> dict[str, Any]:
    compute = pick_compute(student.head.weight.device, precision)

    def logits(rows: Indices) -> Tensor:
        return infer(lambda images: student(images).logits, model_inputs(data, compute.device, rows), compute)[0]

    return {"suspects": _suspects(logits, balanced_sample(data.train, data.labels, SUSPECT_SAMPLE), data)}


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
