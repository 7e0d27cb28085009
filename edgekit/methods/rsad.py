"""RSaD: robust saliency-aware distillation for few-shot fine-grained recognition.

One branch sees photos and a peer sees only their foregrounds. Each learns the other's class probabilities, which
teaches the first to ignore backgrounds. Only that one is deployed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.methods.episodic import Head
from edgekit.settings.recipe import RsadSettings


class HighlightAndSummarize(Head):
    """RHS, eq. 7 to 10 and 12. The order of indices in eq. 9, and the temperature, are reconstructions."""

    def __init__(self, map_shape: tuple[int, int, int], options: RsadSettings) -> None:
        super().__init__(map_shape, options)
        self._kind, channels = options.head, map_shape[0]
        self.temperature = nn.Parameter(torch.tensor(10.0))  # cosines alone would cap 5-way confidence at 0.65
        if options.head != "none":
            self.to_query, self.to_key = (nn.Linear(channels, channels, bias=False) for _ in range(2))
            for layer in (self.to_query, self.to_key):  # so that places start out matched by their plain likeness
                nn.init.eye_(layer.weight)
        if options.head == "cross-attention":
            self.to_value = nn.Linear(channels, channels, bias=False)

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        # Places as rows: [queries, 1, places, channels] against [1, classes, places, channels].
        queries, prototypes = (self.as_maps(rows).flatten(2).transpose(1, 2) for rows in (queries, prototypes))
        queries, prototypes = queries[:, None], prototypes[None]
        if self._kind != "none":
            prototypes = prototypes + self._highlights(queries, prototypes)
        cosines = (_unit(summarized(queries)) * _unit(summarized(prototypes))).sum(2)
        return self.temperature * cosines

    def _highlights(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """For each place of the query, the prototype's places that look like it."""
        keys = self.to_key(prototypes)
        relation = (_unit(self.to_query(queries)) @ _unit(keys).transpose(2, 3)).softmax(3)
        highlights: Tensor = relation @ (self.to_value(prototypes) if self._kind == "cross-attention" else keys)
        return highlights


def summarized(places: Tensor) -> Tensor:
    """Eq. 10: the mean over places, plus the maximum."""
    return places.mean(2) + places.amax(2)


def saliency_guidance(image: Tensor, foreground: Tensor, labels: Tensor, settings: RsadSettings) -> dict[str, Tensor]:
    """Eq. 5, 6, 11 and 13, from both branches' scores. Neither is detached, as in the paper."""
    image, foreground = image.log_softmax(1), foreground.log_softmax(1)
    divergence = _kl(image, foreground) + (_kl(foreground, image) if settings.guidance == "mutual" else 0)
    return {
        "ce": functional.nll_loss(image, labels),
        "peer_ce": functional.nll_loss(foreground, labels),
        "guidance": settings.alpha * divergence,
    }


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(1).mean()


def _unit(rows: Tensor) -> Tensor:
    return functional.normalize(rows, dim=-1)
