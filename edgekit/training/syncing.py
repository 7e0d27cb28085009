"""Keeping a team's copies of a model equal. DistributedDataParallel would need one `forward` for all of a step."""

from collections.abc import Iterable

import torch
from torch import Tensor, distributed, nn

from edgekit import team


@torch.no_grad()
def copy_from_leader(model: nn.Module) -> None:
    for tensor in model.state_dict().values() if team.size() > 1 else ():
        received = tensor.contiguous()
        distributed.broadcast(received, 0)
        tensor.copy_(received)


@torch.no_grad()
def average(tensors: Iterable[Tensor]) -> None:
    """In place, and in one message."""
    if team.size() > 1 and (parts := list(tensors)):
        flat = torch.cat([part.flatten() for part in parts]) / team.size()
        distributed.all_reduce(flat)
        for part, mean in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
            part.copy_(mean.view(part.shape))


def average_statistics(model: nn.Module) -> None:
    average(buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var")))
