"""Reading the next batch from the cache while a GPU works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from edgekit.data.augment import pinned, to_device
from edgekit.runtime.arrays import Indices, Pixels


class PrefetchedImages:
    def __init__(self, read: Callable[[Indices], Pixels], device: torch.device) -> None:
        self._read, self._device = read, device
        self._worker = ThreadPoolExecutor(1)
        self._pending: dict[bytes, Future[Tensor]] = {}

    def expect(self, rows: Indices) -> None:
        if self._device.type != "cpu":  # there, the thread would only take a core from training
            self._pending = dict(list(self._pending.items())[-1:])  # the batch of the step that is about to start
            self._pending[rows.tobytes()] = self._worker.submit(self._staged, rows)

    def __call__(self, rows: Indices) -> Tensor:
        """uint8 [photos, 3, height, width], on the device."""
        pending = self._pending.pop(rows.tobytes(), None)
        return to_device(pending.result() if pending else self._staged(rows), self._device).permute(0, 3, 1, 2)

    def _staged(self, rows: Indices) -> Tensor:
        return pinned(torch.from_numpy(self._read(rows)), self._device)
