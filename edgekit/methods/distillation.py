"""The default method: a student learns from labels, and from a teacher's logits, features and patches."""

from collections.abc import Callable
from functools import partial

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

    def forward(
        self, images: Tensor, labels: Tensor, teacher: Scores | None, windows: Tensor, strip: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Weighted losses. `windows` says where each image lies in the view that the teacher had.

        `strip` marks the pixels that each image has from the one before it.
        """
        scores: Scores = self.student(images)
        if teacher is not None:  # it labels the photos that have no label
            labels = torch.where(labels == NO_LABEL, teacher.logits.argmax(1), labels)
        cells = None if strip is None else functional.adaptive_avg_pool2d(strip.float(), scores.maps.shape[-1]) > 0.5

        def by_place(targets: Tensor) -> Tensor:
            return targets if cells is None else torch.where(cells, targets.roll(1, 0), targets)

        def by_area(loss: Callable[..., Tensor], *targets: Tensor) -> Tensor:
            if strip is None:
                return loss(*targets)
            return loss(*targets).lerp(loss(*(target.roll(1, 0) for target in targets)), strip.float().mean())

        weights, logits, heat = self.weights, scores.logits.float(), self.weights.temperature
        label_loss = partial(functional.cross_entropy, label_smoothing=weights.label_smoothing)
        terms: dict[str, Callable[[], Tensor]] = {
            "ce": lambda: by_area(partial(label_loss, logits), labels),
            # Each place must name the class by itself, so the student cannot lean on one cue in the scene.
            "local": lambda: label_loss(
                self.local_head(scores.maps).float(),
                by_place(labels.view(-1, 1, 1, 1).expand_as(scores.maps[:, :1]))[:, 0],
            ),
        }
        if teacher is not None:

            def logit_loss(loss: Callable[..., Tensor], *more: Tensor, **options: str) -> Tensor:
                return by_area(partial(loss, logits, temperature=heat, **options), teacher.logits.float(), *more)

            terms |= {
                "kd": lambda: logit_loss(losses.kd),
                "dkd": lambda: logit_loss(losses.dkd, labels),
                "dist": lambda: logit_loss(losses.dist),
                "sad": lambda: logit_loss(losses.sad, reduction=weights.sad_reduction),
                "soft_ce": lambda: logit_loss(losses.soft_ce),
                "feature": lambda: by_area(
                    partial(losses.feature_matching, self.to_features(scores.features).float()),
                    self.whiten(teacher.features),
                ),
                "patch": lambda: losses.feature_matching(
                    self.to_patches(scores.maps), by_place(maps_in_view(teacher.maps, windows, scores.maps.shape[-1]))
                ),
            }
        weight_of = weights.model_dump()
        if teacher is None:  # the labels take over the weight of the teacher's logits
            weight_of["ce"] += weights.kd + weights.dkd + weights.dist
        return {name: weight_of[name] * term() for name, term in terms.items() if weight_of[name]}
