"""What the validation classes say about a few-shot model."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.data.episodes import Episodes
from edgekit.methods.episodic import FewShotModel, Head
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.support import Metric, unit
from edgekit.settings.recipe import EpisodeSettings
from edgekit.training.compute import Compute
from edgekit.training.inference import apply

_WAY, _QUERIES = 5, 5
_MOST_SHOTS = 5
_CALIBRATION_EPISODES = 40


def as_metric(head: Head, device: torch.device) -> Metric:
    """The head on arrays. A few pairs at a time, as a head may compare every place with every other."""
    pairs = 25 if device.type == "cpu" else 400

    @torch.no_grad()
    def scores(queries: Floats, prototypes: Floats) -> Floats:
        rows, classes = (torch.from_numpy(array).to(device) for array in (queries, prototypes))
        return torch.cat([head(some, classes) for some in rows.split(max(pairs // len(classes), 1))]).cpu().numpy()

    return scores


def embed(forward: Callable[[Tensor], Tensor], pixels: Pixels, compute: Compute) -> Floats:
    return apply(forward, lambda rows: as_images(pixels[rows], compute.device), np.arange(len(pixels)), compute).numpy()


def validation_episodes(data: TrainingData, shot: int) -> Episodes:
    return Episodes.at_most(data.labels[data.val], _WAY, shot, _QUERIES)


def episode_accuracy(model: FewShotModel, data: TrainingData, settings: EpisodeSettings, compute: Compute) -> float:
    return embedding_accuracy(embed(model, data.val_pixels, compute), model.head, data, settings, compute.device)


def embedding_accuracy(
    embeddings: Floats, head: Head, data: TrainingData, settings: EpisodeSettings, device: torch.device
) -> float:
    rows = unit(embeddings) if head.metric == "cosine" else embeddings
    return validation_episodes(data, settings.shot).accuracy(rows, as_metric(head, device), settings.val_count)[0]


def fit_calibration(embeddings: Floats, labels: Indices, metric: Metric) -> tuple[float, float]:
    """The scale and the shot bonus that suit episodes whose classes have unequal numbers of photos."""
    episodes, random = Episodes.at_most(labels, _WAY, _MOST_SHOTS, _QUERIES), np.random.default_rng(0)
    scores, rarities = [], []
    for rows in episodes.draw(_CALIBRATION_EPISODES, random):
        shots = random.integers(1, episodes.shot + 1, episodes.way)
        prototypes = np.stack([embeddings[own[:count]].mean(0) for own, count in zip(rows, shots, strict=True)])
        scores.append(metric(embeddings[rows[:, episodes.shot :].ravel()], prototypes))
        rarities.append(np.broadcast_to(1 / shots, scores[-1].shape))
    score, rarity = (torch.from_numpy(np.concatenate(parts)).float() for parts in (scores, rarities))
    truth = torch.arange(episodes.way).repeat_interleave(episodes.queries).repeat(_CALIBRATION_EPISODES)
    scales = np.geomspace(0.1, 30, 40) / max(float(score.std(1).mean()), 1e-9)
    options = [(float(scale), float(bonus)) for scale in scales for bonus in np.linspace(0, 6, 13)]
    # Smoothing worth one photo: faultless episodes would otherwise claim certainty.
    smoothing = 1 / (len(labels) + 1)
    losses = [functional.cross_entropy(a * score + b * rarity, truth, label_smoothing=smoothing) for a, b in options]
    return options[int(torch.stack(losses).argmin())]
