"""The student's losses where a photo has several labels. They take the place of those with the same names."""

from torch import Tensor
from torch.nn import functional

from edgekit.methods.batch import StudentOutputs, Targets
from edgekit.methods.losses import feature, patch
from edgekit.settings.recipe import LossSettings

__all__ = ["ce", "feature", "kd", "local", "patch"]


def ce(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    return binary_cross_entropy(student.logits, target.labels)


def local(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """Some place must show each of the photo's classes, and none may show another."""
    return binary_cross_entropy(student.place_logits.amax((2, 3)), target.labels)


def kd(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """The divergence from the teacher's probability of each class. Softening would only raise all the absent ones."""
    wanted = target.logits.sigmoid()
    return binary_cross_entropy(student.logits, wanted) - binary_cross_entropy(target.logits, wanted)


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For each label that is present, which gives it the size of a single-label loss."""
    total = functional.binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="sum")
    return total / labels.float().sum().clamp_min(len(labels))
