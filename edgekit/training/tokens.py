"""A ViT trunk's tokens for every photo, computed once and kept in the cache."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.cache import Job, cached, fingerprint, in_batches
from edgekit.data.dataset import TrainingData
from edgekit.runtime.arrays import Indices
from edgekit.settings.sizes import Size
from edgekit.training.inference import Inference, Loader, batch_size, infer, whole_photos


def as_chunk(name: str, batch: Tensor, dtype: torch.dtype, positions: Indices) -> dict[str, bytes]:
    """A batch on its way to disk: tokens, maps and features need not fit in memory."""
    limit = torch.finfo(dtype).max
    values = batch.detach().clamp(-limit, limit).to(dtype).numpy()
    layout = {f"{name}.json": json.dumps([values.dtype.name, values.shape[1:]]).encode()} if positions[0] == 0 else {}
    return {name: values.tobytes(), **layout}


def read_rows(folder: Path, name: str, stored_rows: Indices) -> Loader:
    dtype, shape = json.loads((folder / f"{name}.json").read_bytes())
    stored = np.memmap(folder / name, dtype, "r").reshape(-1, *shape)
    return lambda rows: torch.from_numpy(stored[np.searchsorted(stored_rows, rows)]).float()


def cached_tokens(trunk: nn.Module, size: Size, weights_key: str, data: TrainingData, runner: Inference) -> Loader:
    """The loader takes rows of the data. No labels go into the key, so another seed or split reuses the tokens."""

    rows = data.teacher_rows

    def plan_jobs() -> list[Job]:
        forward = runner.fastest(trunk, partial(whole_photos, data, size, runner.device), len(rows))

        def job(positions: Indices) -> dict[str, bytes]:
            (tokens,) = infer(forward, whole_photos(data, size, runner.device, rows[positions]), runner.compute)
            return as_chunk("tokens", tokens, torch.float16, positions)

        return in_batches(job, len(rows), batch_size(runner.compute))

    key = tokens_key(weights_key, data, runner)
    tokens = read_rows(cached("tokens", key, "Frozen transformer layers", plan_jobs), "tokens", rows)
    return lambda some: tokens(some).to(runner.device)


def tokens_key(weights_key: str, data: TrainingData, runner: Inference) -> str:
    focus = [] if data.focus is None else [data.teacher_rows.tolist()]
    return fingerprint(weights_key, data.pixels_key, runner.precision, *focus)
