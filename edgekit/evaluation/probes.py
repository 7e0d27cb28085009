"""Linear probes that are scored on every photo, each as if it had been left out of the fit."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.runtime.arrays import Indices
from edgekit.runtime.scoring.decision import TOP_CLASS

_RIDGE = 0.3  # relative to a photo's squared length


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
