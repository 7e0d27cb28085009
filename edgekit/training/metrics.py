"""Accuracy, and what validation photos say about a model's confidence."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.models.classifier import Classifier
from edgekit.training.compute import Compute
from edgekit.training.inference import apply


def top1(answers: Tensor, labels: Tensor) -> float:
    return round(100 * float((answers == labels).double().mean()), 2)


def clearly_better(correct: Tensor, rival_correct: Tensor) -> bool:
    """Wins on more photos than it loses, by over one standard error of that difference."""
    wins, losses = int((correct & ~rival_correct).sum()), int((~correct & rival_correct).sum())
    return wins - losses > math.sqrt(wins + losses)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    # Smoothing worth one photo: a faultless validation set would otherwise claim certainty.
    smoothing = 1 / (len(labels) + 1)
    candidates = np.geomspace(0.1, 10, 200).tolist()
    losses = [functional.cross_entropy(logits / t, labels, label_smoothing=smoothing) for t in candidates]
    return float(candidates[int(torch.stack(losses).argmin())])


def validation_answers(model: Classifier, data: TrainingData, compute: Compute) -> Tensor:
    return apply(
        lambda images: model(images).logits.argmax(1),
        lambda rows: as_images(data.val_pixels[rows], compute.device),
        np.arange(len(data.val)),
        compute,
    ).long()
