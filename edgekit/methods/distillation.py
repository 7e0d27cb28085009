"""The default method: a student learns from labels, and from a teacher's logits, features and patches."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import maps_in_view, shape_of
from edgekit.data.dataset import NO_LABEL
from edgekit.methods import losses, multilabel_losses
from edgekit.methods.batch import StudentOutputs, Targets
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.heads import fit_discriminant, fit_ridge, fit_whitening
from edgekit.settings.recipe import LossSettings

# Cosine losses ignore length; this one keeps the projection's weights large beside Adam's steps.
_TARGET_LENGTH = 20


class Distillation(nn.Module):
    """The student, with the projections into the teacher's spaces that only training needs."""

    def __init__(self, student: Classifier, settings: LossSettings, example: Scores | None) -> None:
        """`example` shows the teacher's widths; None if there is no teacher."""
        super().__init__()
        self.student, self.settings = student, settings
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

    @torch.no_grad()
    def add_teacher_prototypes(self, features: Tensor, teacher_features: Tensor, labels: Tensor) -> None:
        """Averages the head with a second opinion: the likeness of the projected features to the teacher's classes.

        Both are linear, so the student stays as it is. `features` are the student's, of any training photos.
        """
        head, projection = self.student.head, self.to_features
        targets = functional.normalize(self.whiten(teacher_features.to(head.weight)))
        sums = targets.new_zeros(head.out_features, targets.shape[1]).index_add_(0, labels.to(targets.device), targets)
        prototypes, features = functional.normalize(sums), features.to(head.weight)
        scale = head(features).std() / (projection(features) @ prototypes.T).std().clamp_min(1e-12)
        head.weight.lerp_(scale * prototypes @ projection.weight, 0.5)
        head.bias.lerp_(scale * prototypes @ projection.bias, 0.5)

    def forward(
        self, scores: Scores, labels: Tensor, teacher: Scores | None, windows: Tensor, strip: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Weighted losses of the student's `scores`. `windows` says where each view lies in the teacher's.

        `strip` marks the pixels that each image has from the one before it.
        """
        outputs, target = StudentOutputs(scores, self), self._targets(scores.maps, labels, teacher, windows, strip)
        weights = self.settings.weights() if teacher is not None else self.settings.weights_without_teacher()
        terms = {}
        for name, weight in weights.items():
            loss = partial(
                getattr(multilabel_losses if labels.ndim == 2 else losses, name), outputs, settings=self.settings
            )
            term = loss(target)
            if strip is not None:
                term = term.lerp(loss(target.of_previous_photos()), strip.to(term.dtype).mean())
            terms[name] = weight * term
        return terms

    def _targets(
        self, maps: Tensor, labels: Tensor, teacher: Scores | None, windows: Tensor, strip: Tensor | None
    ) -> Targets:
        grid = shape_of(maps)
        # Sampled and not pooled, as Apple's GPUs pool only by whole factors.
        cells = None if strip is None else functional.interpolate(strip.float(), grid, mode="nearest-exact") > 0

        def mixed(by_place: Tensor) -> Tensor:
            return by_place if cells is None else torch.where(cells, by_place.roll(1, 0), by_place)

        if teacher is not None:  # it labels the photos that have no label
            guesses = teacher.logits > 0 if labels.ndim == 2 else teacher.logits.argmax(1)
            labels = torch.where(labels == NO_LABEL, guesses, labels)
        place_labels = labels if labels.ndim == 2 else mixed(labels.view(-1, 1, 1, 1).expand_as(maps[:, :1]))[:, 0]
        if teacher is None:
            return Targets(labels, place_labels)
        patches = mixed(maps_in_view(teacher.maps, windows, grid))
        return Targets(labels, place_labels, teacher.logits.float(), self.whiten(teacher.features), patches)
