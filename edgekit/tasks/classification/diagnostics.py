"""What the teacher and the whole data say for the report: heat maps, and labels that may be wrong."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from edgekit.data.dataset import TrainingData
from edgekit.data.sample import val_positions
from edgekit.evaluation.grad_cam import classifier_heat
from edgekit.evaluation.pictures import picture
from edgekit.evaluation.probes import left_out_answers
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.training.compute import pick_compute
from edgekit.training.inference import apply, model_inputs
from edgekit.training.teacher.outputs import TeacherOutputs

EXPLAINED = 6  # the first photos of the run's validation sample
_SUSPECTS, _CANDIDATES = 12, 96


def teacher_heat(teacher: TeacherOutputs, data: TrainingData, seed: int) -> list[Any]:
    shown = val_positions(data, seed)[:EXPLAINED]
    heat = classifier_heat(teacher.classifier, data.val_pixels[shown], data.labels[data.val[shown]])
    return list(heat.astype(float).round(2).tolist())


def doubted_with_teacher(
    student: Classifier, teacher: TeacherOutputs, data: TrainingData, precision: str
) -> list[dict[str, Any]]:
    rows, compute = _disputed_by(teacher, data), pick_compute(student.head.weight.device, precision)
    if not len(rows):
        return []
    features = apply(student.features, partial(model_inputs, data, compute.device), rows, compute)
    return _agreed(student, rows, features, teacher.answers(rows), data)


def doubted_alone(student: Classifier, rows: Indices, features: Tensor, data: TrainingData) -> list[dict[str, Any]]:
    """The second judge is a probe that is fitted to all the other photos."""
    return _agreed(student, rows, features, left_out_answers(features, data.labels[rows]), data)


def _agreed(
    student: Classifier, rows: Indices, features: Tensor, opinions: Indices, data: TrainingData
) -> list[dict[str, Any]]:
    """The photos to which the student and a second judge both give the same other class, the firmest first."""
    logits = student.head(features.to(student.head.weight)).detach().cpu().numpy()
    leads = _leads(logits, data.labels[rows])
    agreed = np.flatnonzero((leads > 0) & (TOP_CLASS.decide(logits) == opinions))
    return [
        {
            "path": data.paths(rows[position, None])[0],
            "label": data.classes[data.labels[rows[position]]],
            "opinion": data.classes[opinions[position]],
            "picture": picture(data.pixels[rows[position]]),
        }
        for position in agreed[np.argsort(-leads[agreed])][:_SUSPECTS]
    ]


def _disputed_by(teacher: TeacherOutputs, data: TrainingData) -> Indices:
    """The rows whose labels it doubts most."""
    parts = np.array_split(data.train, 1 + len(data.train) // 512)
    leads = np.concatenate([_leads(teacher.logits(part).numpy(), data.labels[part]) for part in parts])
    return data.train[np.argsort(-leads)[: min(int((leads > 0).sum()), _CANDIDATES)]]


def _leads(logits: Floats, labels: Indices) -> Floats:
    """How far the best class lies above the label."""
    leads: Floats = logits.max(1) - logits[range(len(labels)), labels]
    return leads
