"""Linear probes that are scored on every photo, each as if it had been left out of the fit."""

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional

from edgekit.runtime.arrays import Indices
from edgekit.runtime.scoring.decision import TOP_CLASS

_RIDGE = 0.3  # relative to a photo's squared length
_SIGNIFICANCE = 0.05


def left_out_answers(features: Tensor, labels: Indices, queries: Tensor | None = None) -> Indices:
    """Each photo's class, by ridge regression on all the others. `queries` are other views of the same photos."""
    centre = features.mean(0)
    rows = (features - centre).double()
    kernel = rows @ rows.T
    inverse = torch.linalg.inv(kernel + _RIDGE * kernel.diagonal().mean().clamp_min(1e-12) * torch.eye(len(rows)))
    classes, positions = np.unique(labels, return_inverse=True)
    targets = functional.one_hot(torch.from_numpy(positions)).double()
    weights = inverse @ (targets - targets.mean(0))
    seen = kernel if queries is None else (queries - centre).double() @ rows.T
    own_share = (seen * inverse).sum(1) / inverse.diagonal()
    answers: Indices = classes[TOP_CLASS.decide((seen @ weights - own_share[:, None] * weights).numpy())]
    return answers


def is_significant(wins: int, trials: int, chance: float, comparisons: int = 1) -> bool:
    """Whether so many wins are more than luck, when the best of several `comparisons` is looked at."""
    return bool(binom.sf(wins - 1, trials, chance) < _SIGNIFICANCE / comparisons)
