"""The processes that `torchrun` or `accelerate launch` started for one `distill`. Outside `joined`, there is one.

All of them run the same code, and so meet in the same calls. They need no disk in common.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.notes import log

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE = timedelta(hours=12)  # the leader may be waiting for another job to fill the cache


@dataclass
class _Place:
    rank: int = 0
    size: int = 1


_place = _Place()


def rank() -> int:
    return _place.rank


def size() -> int:
    return _place.size


def is_follower() -> bool:
    """Whether a launcher started this process beside a leader, which alone prints and writes."""
    return _is_launched() and os.environ["RANK"] != "0"


def _is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and {"RANK", "MASTER_ADDR"} <= os.environ.keys()


@contextmanager
def joined() -> Iterator[None]:
    if not _is_launched():
        yield
        return
    import torch
    from torch import distributed

    is_ours, level = not distributed.is_initialized(), log.level
    if is_ours:
        has_gpus = torch.cuda.is_available() and distributed.is_nccl_available()
        if has_gpus:
            if (gpu := int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
                raise EdgekitError(f"This machine has {torch.cuda.device_count()} GPUs. Start one process for each.")
            torch.cuda.set_device(gpu)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo", timeout=_PATIENCE)
    log.setLevel(logging.ERROR if is_follower() else level)
    try:
        with _placed(_Place(distributed.get_rank(), distributed.get_world_size())):
            yield
    finally:
        log.setLevel(level)
        if is_ours:
            distributed.destroy_process_group()


def gathered(own: Item) -> list[Item]:
    """Each process's value, by rank."""
    if size() == 1:
        return [own]
    from torch import distributed

    values: list[Any] = [None] * size()
    distributed.all_gather_object(values, own)
    return values


def from_leader(work: Callable[[], Result]) -> Result:
    """The leader does it alone. All get its result, or its mistake."""
    if size() == 1:
        return work()
    from torch import distributed

    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            with _placed(_Place()):
                outcome[0] = work()
        except (EdgekitError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    result: Result = outcome[0]
    return result


def spread(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Each process works on its share, and all get every result, in order."""
    for start in range(0, len(items), size()):
        own = [work(item) for item in items[start + rank() : start + rank() + 1]]
        for share in gathered(own):
            yield from share


@contextmanager
def _placed(place: _Place) -> Iterator[None]:
    global _place
    previous, _place = _place, place
    try:
        yield
    finally:
        _place = previous
