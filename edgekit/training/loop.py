"""The one training loop. A method supplies named losses; everything else is here."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

import numpy as np
import torch
from timm.utils import distribute_bn
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from edgekit import distributed
from edgekit.models.freezing import start_training
from edgekit.progress import progress
from edgekit.runtime.arrays import Indices
from edgekit.runtime.errors import EdgekitError
from edgekit.settings.recipe import Decay
from edgekit.training.compute import Compute, fast_gradients

# Takes a batch's rows and the share of training that is done.
BatchLosses = Callable[[Indices, float], dict[str, Tensor]]
# An epoch's batches, [steps, ...].
Batches = Callable[[np.random.Generator], Indices]

DIVERGENCE_ADVICE = "Lower the recipe's learning rates, or use --set train.precision=fp32."
_WARM_UP = 0.05
_STEPS_BETWEEN_CHECKS = 100


@dataclass(frozen=True)
class Schedule:
    """Training lasts `epochs` or, if there is a `deadline` (on the monotonic clock), until then."""

    epochs: int
    seed: int
    decay: Decay = "linear"
    deadline: float | None = None

    def rate(self, done: float) -> float:
        """The share of the peak learning rate."""
        if self.decay == "linear":
            return min(done / _WARM_UP + 0.02, (1 - done) / (1 - _WARM_UP), 1)
        return 1 if self.decay == "constant" else 0.1 ** sum(done >= share for share in self.decay)


@dataclass(frozen=True)
class Epoch:
    number: int = 0
    done: float = 0.0  # the share of training behind us
    losses: dict[str, float] = field(default_factory=dict)
    val_top1: float | None = None
    phase: str | None = None  # of training on episodes


class _Step(nn.Module):
    """A whole training step as one `forward`, which is what DistributedDataParallel wraps."""

    def __init__(self, model: nn.Module, batch_losses: BatchLosses) -> None:
        super().__init__()
        self.model, self._batch_losses = model, batch_losses
        # Some steps skip layers. One that all skip keeps DistributedDataParallel from warning that it found none.
        self.unused = nn.Parameter(next(model.parameters()).new_zeros(1))

    def forward(self, rows: Indices, done: float) -> dict[str, Tensor]:
        return self._batch_losses(rows, done)


def adamw(
    groups: Iterable[tuple[Iterable[Tensor], float]], weight_decay: float, beta2: float = 0.999
) -> torch.optim.AdamW:
    """A fused optimizer over (parameters, peak learning rate) pairs, without the frozen parameters."""
    trainable = [{"params": [p for p in group if p.requires_grad], "lr": lr, "peak_lr": lr} for group, lr in groups]
    return torch.optim.AdamW(trainable, betas=(0.9, beta2), weight_decay=weight_decay, fused=True)


def sgd(parameters: Iterable[Tensor], lr: float, weight_decay: float, nesterov: bool) -> torch.optim.SGD:
    group = {"params": list(parameters), "peak_lr": lr}
    return torch.optim.SGD([group], lr, momentum=0.9, weight_decay=weight_decay, nesterov=nesterov)


def shuffled(rows: Indices, batch_size: int) -> Batches:
    size = min(batch_size, len(rows))
    steps = len(rows) // size  # a short last batch would upset batch norm
    return lambda random: random.permutation(rows)[: steps * size].reshape(steps, size)


def train(
    description: str,
    model: nn.Module,
    *,
    batch_losses: BatchLosses,
    batches: Batches,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    compute: Compute,
    after: Epoch | None = None,
    prefetch: Callable[[Indices], None] = lambda rows: None,
) -> Iterator[Epoch]:
    """Trains, yielding after each epoch with the model in evaluation mode. Resumes from `after`.

    `prefetch` is told of each batch one step ahead.
    """
    first = epoch = after or Epoch()
    scaler = torch.amp.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
    step_losses: nn.Module = _Step(model, batch_losses)
    if distributed.world_size() > 1:
        step_losses = DistributedDataParallel(step_losses, find_unused_parameters=True)
    started = monotonic()

    def share_done(step: int, steps: int) -> float:
        if schedule.deadline is None:
            return (epoch.number * steps + step) / (schedule.epochs * steps)
        elapsed = (monotonic() - started) / max(schedule.deadline - started, 1e-9)
        return distributed.on_main_process(lambda: first.done + (1 - first.done) * elapsed)

    def refuse_divergence(values: Iterable[Tensor]) -> None:
        if not all(distributed.all_gather(all(value.isfinite().all() for value in values))):
            raise EdgekitError(
                f"{description}: the loss is not finite in epoch {epoch.number + 1}; the last good checkpoint is kept. "
                f"{DIVERGENCE_ADVICE}"
            )

    with progress(description, 1.0) as show, fast_gradients(model, compute):
        while epoch.done < 1:
            # Seeded by epoch, so that a resumed run draws what an unbroken one would.
            random = np.random.default_rng([schedule.seed, epoch.number])
            torch.manual_seed(int(random.integers(2**62)) + distributed.rank())
            start_training(model)
            sums: dict[str, Tensor] = {}
            step, done, drawn = 0, epoch.done, _own_share(batches(random))
            for batch in drawn:
                prefetch(drawn[min(step + 1, len(drawn) - 1)])
                rate = schedule.rate(done) * math.sqrt(distributed.world_size())  # more processes make a larger batch
                for group in optimizer.param_groups:
                    group["lr"] = group["peak_lr"] * rate
                with compute.autocast():
                    losses = step_losses(batch, done)
                model.zero_grad()
                scaler.scale(torch.stack(list(losses.values())).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
                # Summed on the device: reading a value each step would stall a GPU.
                sums = {name: loss.detach() + sums.get(name, 0) for name, loss in losses.items()}
                step += 1
                if step % _STEPS_BETWEEN_CHECKS == 0:
                    refuse_divergence(sums.values())
                done = min(share_done(step, len(drawn)), 1.0)
                show(done)
                if done == 1:
                    break
            model.eval()
            if distributed.world_size() > 1:
                distribute_bn(model, distributed.world_size(), reduce=True)
            refuse_divergence([*sums.values(), *model.state_dict().values()])
            means = distributed.on_main_process(partial(_means, sums, step))
            epoch = Epoch(epoch.number + 1, done, means)
            yield epoch


def _means(sums: dict[str, Tensor], steps: int) -> dict[str, float]:
    return {name: float(total) / steps for name, total in sums.items()}


def _own_share(batches: Indices) -> Indices:
    """All processes take equally many steps, so the first batches may be used twice."""
    return batches[
        np.arange(
            distributed.rank(),
            distributed.world_size() * math.ceil(len(batches) / distributed.world_size()),
            distributed.world_size(),
        )
        % len(batches)
    ]
