"""What the few-shot methods share: embed each photo, average each class's support, and score queries with a head."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from edgekit.models.classifier import Classifier, Deployed, as_maps


class Head(nn.Module):
    """Scores [queries, classes] from queries and prototypes, both flat: [rows, width]."""

    metric = "head"  # how a bundle scores: "head" ships this module as a graph

    def __init__(self, map_shape: tuple[int, int, int], options: Any) -> None:
        super().__init__()
        self.map_shape = map_shape

    def as_maps(self, rows: Tensor) -> Tensor:
        return rows.reshape(-1, *self.map_shape)

    def losses(self, queries: Tensor, prototypes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"ce": functional.cross_entropy(self(queries, prototypes), labels)}


class FewShotModel(nn.Module):
    """The classifier's own linear head serves only pre-training."""

    def __init__(self, classifier: Classifier, head: Head, projection: nn.Linear | None = None) -> None:
        super().__init__()
        self.classifier, self.head, self.projection = classifier, head, projection

    def forward(self, images: Tensor) -> Tensor:
        return self.embed_normalised(self.classifier.normalise(images))

    def embed_normalised(self, images: Tensor) -> Tensor:
        return self.embed_unpooled(self.classifier.backbone.forward_features(images))

    def embed_unpooled(self, unpooled: Tensor) -> Tensor:
        if self.head.metric == "head":
            return as_maps(unpooled, self.classifier.backbone).flatten(1)
        features: Tensor = self.classifier.backbone.forward_head(unpooled)
        return features if self.projection is None else self.projection(features)

    def episode(self, images: Tensor, shot: int) -> tuple[Tensor, Tensor]:
        """Queries, class by class, and prototypes, from images [way, shot + queries, 3, size, size]."""
        embeddings = self(images.flatten(0, 1)).float().unflatten(0, images.shape[:2])
        return embeddings[:, shot:].flatten(0, 1), embeddings[:, :shot].mean(1)


class DeployedEncoder(Deployed):
    """The exported form of a few-shot model: uint8 NHWC in, the embedding out."""

    outputs = ("embedding",)

    def __init__(self, model: FewShotModel) -> None:
        super().__init__(model.classifier, 1.0)
        self.model = model.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.model.embed_normalised(self.normalised(pixels)),)
