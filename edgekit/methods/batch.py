"""What a loss compares: the student's outputs for a batch of views, and their targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from edgekit.models.classifier import Scores


@dataclass(frozen=True)
class StudentOutputs:
    """Each is computed when a loss first asks for it. `layers` holds the projections that only training needs."""

    scores: Scores
    layers: Any

    @cached_property
    def logits(self) -> Tensor:
        """[photos, classes]"""
        return self.scores.logits.float()

    @cached_property
    def place_logits(self) -> Tensor:
        """[photos, classes, rows, columns] for each place of the last feature map, or those of a `PlaceHead`."""
        if places := self.layers.student.places:
            return cast(Tensor, places.layer(places.windows(self.scores.maps)).float())
        return cast(Tensor, self.layers.local_head(self.scores.maps).float())

    @cached_property
    def features(self) -> Tensor:
        """[photos, width], in the teacher's space."""
        return cast(Tensor, self.layers.to_features(self.scores.features).float())

    @cached_property
    def patches(self) -> Tensor:
        """[photos, channels, rows, columns], in the teacher's space."""
        return cast(Tensor, self.layers.to_patches(self.scores.maps))


class Targets(NamedTuple):
    """In the shapes of `StudentOutputs`. The last three are the teacher's, and empty without one."""

    labels: Tensor
    place_labels: Tensor
    logits: Tensor = torch.empty(0)
    features: Tensor = torch.empty(0)
    patches: Tensor = torch.empty(0)

    def of_previous_photos(self) -> "Targets":
        """For the strip that CutMix took from the photo before. Targets for places are mixed already."""
        return self._replace(**{name: getattr(self, name).roll(1, 0) for name in ("labels", "logits", "features")})
