"""The student's losses. Each has a weight of the same name in `LossSettings`, and is a mean over photos."""

import torch
from torch import Tensor
from torch.nn import functional

from edgekit.methods.batch import StudentOutputs, Targets
from edgekit.settings.recipe import LossSettings


def ce(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    return functional.cross_entropy(student.logits, target.labels, label_smoothing=settings.label_smoothing)


def local(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """Each place must name the class by itself, so the student cannot lean on one cue in the scene."""
    return functional.cross_entropy(student.place_logits, target.place_labels, label_smoothing=settings.label_smoothing)


def kd(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """Hinton et al., 2015: match the teacher's softened class probabilities."""
    return _softened_kl(student.logits, target.logits, settings.temperature)


def dkd(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """Zhao et al., 2022: KD split into "the label or not" and, with eight times the weight, "which of the others"."""
    label, temperature = target.labels[:, None], settings.temperature
    # By position, as indexing with a mask would make a GPU wait for its count.
    positions = torch.arange(student.logits.shape[1] - 1, device=label.device)
    other_classes = positions + (positions >= label)

    def split(logits: Tensor) -> tuple[Tensor, Tensor]:
        others = logits.gather(1, other_classes)
        rest = temperature * (others / temperature).logsumexp(1, keepdim=True)
        return torch.cat([logits.gather(1, label), rest], 1), others

    (our_label, our_others), (their_label, their_others) = split(student.logits), split(target.logits)
    return _softened_kl(our_label, their_label, temperature) + 8 * _softened_kl(our_others, their_others, temperature)


def dist(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """Huang et al., 2022: correlate with the teacher's probabilities, across classes and across photos."""
    both = [(logits / settings.temperature).softmax(1) for logits in (student.logits, target.logits)]

    def decorrelation(dim: int) -> Tensor:
        ours, theirs = (probabilities - probabilities.mean(dim, keepdim=True) for probabilities in both)
        return 1 - functional.cosine_similarity(ours, theirs, dim=dim).mean()

    return settings.temperature**2 * (decorrelation(1) + decorrelation(0))


def sad(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """EPANet-KD's softened alignment, eq. 4 to 6: a distance between the two softened distributions.

    The paper names both outputs, the softmax and the number of classes, so the distance is a reconstruction.
    """
    ours, theirs = ((logits / settings.temperature).log_softmax(1) for logits in (student.logits, target.logits))
    if settings.sad_distance == "cosine":
        return cosine_distance(ours.exp(), theirs.exp())
    if settings.sad_distance == "logits":  # less the shift that a softmax ignores
        gaps = (ours - theirs - (ours - theirs).mean(1, keepdim=True)).square()
    else:
        gaps = (ours.exp() - theirs.exp()).abs() ** (1 if settings.sad_distance == "l1" else 2)
    return gaps.mean() if settings.sad_reduction == "mean" else gaps.sum(1).mean()


def soft_ce(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    """It differs from `kd` by the teacher's entropy, so the gradients are the same."""
    ours, theirs = student.logits / settings.temperature, target.logits / settings.temperature
    return settings.temperature**2 * functional.cross_entropy(ours, theirs.softmax(1))


def feature(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    return cosine_distance(student.features, target.features)


def patch(student: StudentOutputs, target: Targets, settings: LossSettings) -> Tensor:
    return cosine_distance(student.patches, target.patches)


def cosine_distance(ours: Tensor, theirs: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(ours, theirs).mean()


def _softened_kl(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    student, teacher = ((logits / temperature).log_softmax(1) for logits in (student, teacher))
    return temperature**2 * functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
