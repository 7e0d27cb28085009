"""Making confidence mean what it says, from validation photos."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.data.episodes import Episodes
from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.scoring.support import Metric

_WAY, _MOST_SHOTS, _QUERIES, _CALIBRATION_EPISODES = 5, 5, 5, 40


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    # Smoothing worth one photo: a faultless validation set would otherwise claim certainty.
    smoothing = 1 / (len(labels) + 1)
    candidates = np.geomspace(0.1, 10, 200).tolist()
    losses = [functional.cross_entropy(logits / t, labels, label_smoothing=smoothing) for t in candidates]
    return float(candidates[int(torch.stack(losses).argmin())])


def fit_episode_scale(embeddings: Floats, labels: Indices, metric: Metric) -> tuple[float, float]:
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


def fit_sigmoid(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The temperature, and the shift before it, that calibrate a multi-label model."""
    smoothed = labels.float().lerp(labels.float().mean(), 1 / (len(labels) + 1))
    options = [(float(t), float(shift)) for t in np.geomspace(0.25, 4, 21) for shift in np.linspace(-3, 3, 13)]
    losses = [functional.binary_cross_entropy_with_logits((logits + shift) / t, smoothed) for t, shift in options]
    return options[int(torch.stack(losses).argmin())]
