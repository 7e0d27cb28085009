"""FFSNet: a feature fusion network for few-shot fine-grained classification (Yang et al., 2023).

A local score matches each place of the query with the few support places that resemble it most. A global score comes
from a relation network. Their mean decides.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.methods.episodic import Head
from edgekit.runtime.errors import EdgekitError
from edgekit.settings.recipe import FfsnetSettings

_WIDTH, _SMALLEST_UNPADDED = 64, 10


class FusedSimilarity(Head):
    def __init__(self, map_shape: tuple[int, int, int], options: FfsnetSettings) -> None:
        super().__init__(map_shape, options)
        channels, side, _ = map_shape
        self._options, self.relation = options, Relation(channels, side)
        if options.local and options.attention:
            conv = nn.Conv2d(channels, channels, 1, bias=False)
            self.phi = nn.Sequential(conv, nn.BatchNorm2d(channels), nn.LeakyReLU(0.2))

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        return torch.stack(list(self._scores(queries, prototypes).values())).mean(0)

    def losses(self, queries: Tensor, prototypes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        wanted = functional.one_hot(labels, len(prototypes)).float()
        return {name: functional.mse_loss(s, wanted) for name, s in self._scores(queries, prototypes).items()}

    def _scores(self, queries: Tensor, prototypes: Tensor) -> dict[str, Tensor]:
        queries, prototypes = self.as_maps(queries), self.as_maps(prototypes)
        scores = {"global": self.relation(queries, prototypes)}
        if self._options.local:
            similarity = place_cosines(queries, prototypes)
            attention = (
                place_cosines(self.phi(queries), self.phi(prototypes)) if self._options.attention else similarity
            )
            scores["local"] = local_score(similarity, attention, self._options.top_k)
        return scores


def place_cosines(queries: Tensor, prototypes: Tensor) -> Tensor:
    """[queries, places, classes, places]."""
    channels, places = int(queries.shape[1]), int(queries.shape[2] * queries.shape[3])
    ours, theirs = (functional.normalize(maps.flatten(2).transpose(1, 2), dim=2) for maps in (queries, prototypes))
    return (ours @ theirs.reshape(-1, channels).T).reshape(queries.shape[0], places, -1, places)


def local_score(similarity: Tensor, attention: Tensor, top_k: int) -> Tensor:
    """Each query place spreads a weight of 1 over its `top_k` best places in the whole task, by their attention.

    The threshold and the normalisation are reconstructions.
    """
    # The task's best are among each class's best, and classes that tie all keep their share.
    attention, where = attention.topk(top_k, 3)
    threshold = attention.flatten(2).topk(top_k, 2).values.amin(2, keepdim=True)[..., None]
    weights = attention.relu() * (attention >= threshold).to(attention.dtype)
    weights = weights / (weights.sum((2, 3), keepdim=True) + 1e-6)
    return (weights * similarity.gather(3, where)).sum(3).mean(1)


class Relation(nn.Module):
    """Two convolution blocks and two linear layers over each pair of maps, stacked along the channels."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        padding = int(side < _SMALLEST_UNPADDED)  # a pretrained backbone's maps are coarse
        shrink = 2 - 2 * padding
        last_side = ((side - shrink) // 2 - shrink) // 2
        if last_side < 1:
            raise EdgekitError(f"FFSNet needs feature maps of 4x4 or more, not {side}x{side}. Raise --size.")
        # The first convolution is split in two, so that it runs once for each map and not once for each pair.
        conv = partial(nn.Conv2d, out_channels=_WIDTH, kernel_size=3, padding=padding)
        self.of_query, self.of_prototype = conv(channels), conv(channels, bias=False)
        self.rest = nn.Sequential(
            *(nn.BatchNorm2d(_WIDTH), nn.MaxPool2d(2), nn.ReLU(), conv(_WIDTH)),
            *(nn.BatchNorm2d(_WIDTH), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(_WIDTH * last_side**2, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid()),
        )
        self._pair_shape = (_WIDTH, side - shrink, side - shrink)

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        pairs = self.of_query(queries)[:, None] + self.of_prototype(prototypes)
        scores: Tensor = self.rest(pairs.reshape(-1, *self._pair_shape))
        return scores.reshape(queries.shape[0], -1)
