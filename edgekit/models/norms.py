"""Readying a pretrained model's batch norms for training on other photos."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn


@torch.no_grad()
def recentre(model: nn.Module, run_batches: Callable[[], object]) -> None:
    """Gives each trainable batch norm the statistics that it meets in `run_batches`, and keeps the model's function.

    Training mode normalises by the batch. On photos of one kind, that alone would wreck the pretrained features.
    """
    seen: dict[nn.BatchNorm2d, list[Tensor]] = defaultdict(list)

    def note(norm: nn.BatchNorm2d, inputs: tuple[Tensor, ...]) -> None:
        seen[norm].append(torch.stack(torch.var_mean(inputs[0].float(), (0, 2, 3))))

    norms = [module for module in model.eval().modules() if isinstance(module, nn.BatchNorm2d) and module.affine]
    hooks = [norm.register_forward_pre_hook(note) for norm in norms if norm.weight.requires_grad]
    run_batches()
    for hook in hooks:
        hook.remove()
    for norm, statistics in seen.items():
        if norm.running_mean is None or norm.running_var is None:
            continue
        variance, mean = torch.stack(statistics).mean(0)
        slope = norm.weight * (norm.running_var + norm.eps).rsqrt()
        norm.bias.add_(slope * (mean - norm.running_mean))
        norm.weight.copy_(slope * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
