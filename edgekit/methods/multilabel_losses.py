"""The student's losses where a photo has several labels. They take the place of those with the same names."""

from torch import Tensor
from torch.nn import functional

from edgekit.methods.batch import StudentOutputs, Targets
from edgekit.methods.losses import feature, patch
from edgekit.models.places import place_loss
from edgekit.settings.recipe import LossSettings

__all__ = ["ce", "feature", "kd", "local", "patch"]
_PLACE_WEIGHT = 4  # here this loss trains a head that ships, and is no mere helper


def ce(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    return binary_cross_entropy(student.logits, target.labels)


def local(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    return _PLACE_WEIGHT * place_loss(student.place_logits, target.labels)


def kd(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """The divergence from the teacher's probability of each class. Softening would only raise all the absent ones."""
    wanted = target.logits.sigmoid()
    return binary_cross_entropy(student.logits, wanted) - binary_cross_entropy(target.logits, wanted)


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For each label that is present, which gives it the size of a single-label loss."""
    total = functional.binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="sum")
    return total / labels.float().sum().clamp_min(len(labels))
