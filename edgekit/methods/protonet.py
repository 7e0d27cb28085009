"""Prototypical networks (Snell et al., 2017): a query belongs to the nearest class mean."""

from torch import Tensor
from torch.nn import functional

from edgekit.methods.episodic import Head


class EuclideanHead(Head):
    metric = "euclidean"

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        return -(queries[:, None] - prototypes).square().sum(2)


class CosineHead(Head):
    """For an embedding that was distilled under a cosine loss."""

    metric = "cosine"

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        return functional.normalize(queries) @ functional.normalize(prototypes).T
