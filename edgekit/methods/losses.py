"""Distillation losses. Logits are [photos, classes]; each loss is a mean over photos."""

import torch
from torch import Tensor
from torch.nn import functional


def kd(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Hinton et al., 2015: match the teacher's softened class probabilities."""
    student, teacher = ((logits / temperature).log_softmax(1) for logits in (student, teacher))
    return temperature**2 * functional.kl_div(student, teacher, reduction="batchmean", log_target=True)


def dkd(student: Tensor, teacher: Tensor, labels: Tensor, temperature: float, beta: float = 8.0) -> Tensor:
    """Zhao et al., 2022: KD split into "the label or not" and, weighted by `beta`, "which of the others"."""
    is_label = functional.one_hot(labels, student.shape[1]).bool()

    def split(logits: Tensor) -> tuple[Tensor, Tensor]:
        others = logits[~is_label].view(len(logits), -1)
        rest = temperature * (others / temperature).logsumexp(1)
        return torch.stack([logits[is_label], rest], 1), others

    (student_label, student_others), (teacher_label, teacher_others) = split(student), split(teacher)
    return kd(student_label, teacher_label, temperature) + beta * kd(student_others, teacher_others, temperature)


def dist(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Huang et al., 2022: correlate with the teacher's probabilities, across classes and across photos."""
    student, teacher = ((logits / temperature).softmax(1) for logits in (student, teacher))

    def decorrelation(dim: int) -> Tensor:
        ours, theirs = (probabilities - probabilities.mean(dim, keepdim=True) for probabilities in (student, teacher))
        return 1 - functional.cosine_similarity(ours, theirs, dim=dim).mean()

    return temperature**2 * (decorrelation(1) + decorrelation(0))


def sad(student: Tensor, teacher: Tensor, temperature: float, reduction: str) -> Tensor:
    """EPANet-KD's softened alignment, eq. 4 to 6: the squared difference of the two softmaxes.

    A reconstruction of low confidence: the paper names both outputs, the softmax and the number of classes.
    """
    squares = ((student / temperature).softmax(1) - (teacher / temperature).softmax(1)).square()
    return squares.mean() if reduction == "mean" else squares.sum(1).mean()


def soft_ce(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """It differs from `kd` by the teacher's entropy, so the gradients are the same."""
    return temperature**2 * functional.cross_entropy(student / temperature, (teacher / temperature).softmax(1))


def feature_matching(projected: Tensor, teacher: Tensor) -> Tensor:
    """Cosine distance between the student's projected features and the teacher's."""
    return 1 - functional.cosine_similarity(projected, teacher).mean()
