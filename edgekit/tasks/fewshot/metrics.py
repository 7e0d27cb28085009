"""What the validation classes say about a few-shot model."""

import torch

from edgekit.data.dataset import TrainingData
from edgekit.data.episodes import Episodes
from edgekit.methods.episodic import Head
from edgekit.runtime.arrays import Floats
from edgekit.runtime.scoring.support import Metric, unit
from edgekit.settings.recipe import EpisodeSettings

_WAY, _QUERIES = 5, 5
_CPU_VALUES, _GPU_VALUES = 3_500_000, 55_000_000  # in a head's largest tensor


def as_metric(head: Head, device: torch.device) -> Metric:
    """The head on arrays. Only some pairs at a time, as a head may compare every place with every other."""
    channels, height, width = head.map_shape
    values_of_pair = height * width * max(height * width, channels)
    pairs = (_CPU_VALUES if device.type == "cpu" else _GPU_VALUES) // values_of_pair

    @torch.no_grad()
    def scores(queries: Floats, prototypes: Floats) -> Floats:
        rows, classes = (torch.from_numpy(array).to(device) for array in (queries, prototypes))
        return torch.cat([head(some, classes) for some in rows.split(max(pairs // len(classes), 1))]).cpu().numpy()

    return scores


def validation_episodes(data: TrainingData, shot: int) -> Episodes:
    return Episodes.at_most(data.labels[data.val], _WAY, shot, _QUERIES)


def embedding_accuracy(
    embeddings: Floats, head: Head, data: TrainingData, settings: EpisodeSettings, device: torch.device
) -> float:
    rows = unit(embeddings) if head.metric == "cosine" else embeddings
    return validation_episodes(data, settings.shot).accuracy(rows, as_metric(head, device), settings.val_count)[0]
