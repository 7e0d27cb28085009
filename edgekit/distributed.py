"""The processes that `torchrun` started for one `distill`. Outside `process_group`, there is only one.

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
from edgekit.runtime.logs import log

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE = timedelta(hours=12)  # the main process may be waiting for another job to fill the cache


@dataclass
class _Place:
    rank: int = 0
    size: int = 1


_place = _Place()


def rank() -> int:
    return _place.rank


def world_size() -> int:
    return _place.size


def is_secondary_process() -> bool:
    """Whether a launcher started this process beside the main one, which alone prints and writes."""
    return _is_launched() and os.environ["RANK"] != "0"


def _is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and {"RANK", "MASTER_ADDR"} <= os.environ.keys()


@contextmanager
def process_group() -> Iterator[None]:
    if not _is_launched():
        yield
        return
    import torch
    from torch import distributed as dist

    is_ours, level = not dist.is_initialized(), log.level
    if is_ours:
        has_gpus = torch.cuda.is_available() and dist.is_nccl_available()
        if has_gpus:
            if (gpu := int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
                raise EdgekitError(f"This machine has {torch.cuda.device_count()} GPUs. Start one process for each.")
            torch.cuda.set_device(gpu)
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo", timeout=_PATIENCE)
    log.setLevel(logging.ERROR if is_secondary_process() else level)
    try:
        with _placed(_Place(dist.get_rank(), dist.get_world_size())):
            yield
    finally:
        log.setLevel(level)
        if is_ours:
            dist.destroy_process_group()


def all_gather(own: Item) -> list[Item]:
    """Each process's value, by rank."""
    if world_size() == 1:
        return [own]
    from torch import distributed as dist

    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, own)
    return values


def on_main_process(work: Callable[[], Result]) -> Result:
    """Runs `work` on rank 0 alone. Every process gets its result, or raises its error."""
    if world_size() == 1:
        return work()
    from torch import distributed as dist

    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            with _placed(_Place()):
                outcome[0] = work()
        except (EdgekitError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    result: Result = outcome[0]
    return result


def map_to_all(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Each process works on its share, and all get every result, in order. Results are pickled, so keep them small."""
    for start in range(0, len(items), world_size()):
        own = [work(item) for item in items[start + rank() : start + rank() + 1]]
        for share in all_gather(own):
            yield from share


def run_for_writers(jobs: Sequence[Callable[[], dict[str, bytes]]], writes: bool) -> Iterator[dict[str, bytes]]:
    """Each process runs its share of the jobs. One that `writes` gets every result, in order, and others empty ones."""
    writers = [writer for writer, wanted in enumerate(all_gather(writes)) if wanted]
    for start in range(0, len(jobs), world_size()):
        own = jobs[start + rank()]() if start + rank() < len(jobs) else {}
        sizes = all_gather({name: len(content) for name, content in own.items()})
        for sender, expected in enumerate(sizes[: len(jobs) - start]):
            if sender == rank():
                _send(own, [writer for writer in writers if writer != sender])
                yield own if writes else {}
            else:
                yield {name: _receive(size, sender) for name, size in expected.items() if writes}


def _send(contents: dict[str, bytes], receivers: list[int]) -> None:
    for receiver in receivers:
        import torch

        for content in filter(None, contents.values()):
            torch.distributed.send(torch.frombuffer(bytearray(content), dtype=torch.uint8), receiver)


def _receive(size: int, sender: int) -> bytes:
    import torch

    buffer = torch.empty(size, dtype=torch.uint8)
    if size:
        torch.distributed.recv(buffer, sender)
    return buffer.numpy().tobytes()


@contextmanager
def _placed(place: _Place) -> Iterator[None]:
    global _place
    previous, _place = _place, place
    try:
        yield
    finally:
        _place = previous
