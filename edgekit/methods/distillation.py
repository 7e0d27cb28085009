"""The default method: a student learns from labels, and from a teacher's logits, features and patches."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import maps_in_view
from edgekit.data.dataset import NO_LABEL
from edgekit.methods import losses
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.heads import fit_discriminant, fit_ridge, fit_whitening
from edgekit.settings.recipe import LossSettings

# Cosine losses ignore length; this one keeps the projection's weights large beside Adam's steps.
_TARGET_LENGTH = 20


class Distillation(nn.Module):
    """The student, with the projections into the teacher's spaces that only training needs."""

    def __init__(self, student: Classifier, weights: LossSettings, example: Scores | None) -> None:
        """`example` shows the teacher's widths; None if there is no teacher."""
        super().__init__()
        self.student, self.weights = student, weights
        self.local_head = nn.Conv2d(student.map_channels, student.head.out_features, 1)
        if example is not None:
            self.to_features = nn.Linear(student.head.in_features, example.features.shape[1])
            self.to_patches = nn.Conv2d(student.map_channels, example.maps.shape[1], 1)
            self.whiten = nn.Linear(example.features.shape[1], example.features.shape[1]).requires_grad_(False)

    def fit_heads(self, features: Tensor, labels: Tensor, teacher_features: Tensor | None) -> None:
        """A closed-form start from the pretrained features. Random heads would first damage those."""
        fit_discriminant(self.student.head, features, labels, shrinkage=0.7, spread=1.25)
        if teacher_features is not None:
            fit_whitening(self.whiten, teacher_features, labels)
            targets = functional.normalize(self.whiten(teacher_features.to(self.whiten.weight)).cpu()) * _TARGET_LENGTH
            fit_ridge(self.to_features, features, targets, penalty=2.0)

    def forward(self, images: Tensor, labels: Tensor, teacher: Scores | None, windows: Tensor) -> dict[str, Tensor]:
        """Weighted losses. `windows` says where each image lies in the view that the teacher had."""
        weights, temperature = self.weights, self.weights.temperature
        scores: Scores = self.student(images)
        logits = scores.logits.float()
        if teacher is not None:  # it labels the photos that have no label
            labels = torch.where(labels == NO_LABEL, teacher.logits.argmax(1), labels)

        def label_loss(class_scores: Tensor) -> Tensor:
            everywhere = labels.view(-1, *[1] * (class_scores.ndim - 2)).expand_as(class_scores[:, 0])
            return functional.cross_entropy(class_scores, everywhere, label_smoothing=weights.label_smoothing)

        terms: dict[str, Callable[[], Tensor]] = {
            "ce": lambda: label_loss(logits),
            # Each place must name the class by itself, so the student cannot lean on one cue in the scene.
            "local": lambda: label_loss(self.local_head(scores.maps).float()),
        }
        if teacher is not None:
            terms |= {
                "kd": lambda: losses.kd(logits, teacher.logits.float(), temperature),
                "dkd": lambda: losses.dkd(logits, teacher.logits.float(), labels, temperature),
                "dist": lambda: losses.dist(logits, teacher.logits.float(), temperature),
                "sad": lambda: losses.sad(logits, teacher.logits.float(), temperature, weights.sad_reduction),
                "soft_ce": lambda: losses.soft_ce(logits, teacher.logits.float(), temperature),
                "feature": lambda: losses.feature_matching(
                    self.to_features(scores.features), self.whiten(teacher.features)
                ),
                "patch": lambda: losses.feature_matching(
                    self.to_patches(scores.maps), maps_in_view(teacher.maps, windows, scores.maps.shape[-1])
                ),
            }
        weight_of = weights.model_dump()
        if teacher is None:  # the labels take over the weight of the teacher's logits
            weight_of["ce"] += weights.kd + weights.dkd + weights.dist
        return {name: weight_of[name] * term() for name, term in terms.items() if weight_of[name]}
