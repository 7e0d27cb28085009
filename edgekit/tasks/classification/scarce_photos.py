"""Where photos are scarce, those that were set aside for validation teach the last layer in the end."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from edgekit.models.heads import SHRINKAGE, fit_discriminant
from edgekit.tasks.head_update import HeadUpdate

_STEP = 0.7  # less than all the way, as a trained head is not that closed-form one


@torch.no_grad()
def add_validation_photos(
    head: nn.Linear, temperature: float, train: tuple[Tensor, Tensor], val: tuple[Tensor, Tensor]
) -> HeadUpdate:
    """Moves the head the way that a closed-form one moves when it gets these photos too. Takes features and labels."""
    before, after = deepcopy(head).cpu(), deepcopy(head).cpu()
    fit_discriminant(before, *train, SHRINKAGE)
    fit_discriminant(after, torch.cat([train[0], val[0]]), torch.cat([train[1], val[1]]), SHRINKAGE)
    scale = head(train[0].to(head.weight)).std(1).mean().cpu() / before(train[0]).std(1).mean().clamp_min(1e-12)
    scale *= _STEP
    weight, bias = scale * (after.weight - before.weight), scale * (after.bias - before.bias)
    head.weight.add_(weight.to(head.weight))
    head.bias.add_(bias.to(head.bias))
    return HeadUpdate((weight / temperature).numpy(), (bias / temperature).numpy())
