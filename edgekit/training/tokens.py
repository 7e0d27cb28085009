"""A ViT trunk's tokens for every photo, computed once and kept in the cache."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.augment import to_device
from edgekit.data.cache import Job, cached, fingerprint, in_batches
from edgekit.data.dataset import TrainingData
from edgekit.runtime.arrays import Indices
from edgekit.settings.sizes import Size
from edgekit.training.inference import Inference, Loader, batch_size, infer, whole_photos


def as_chunk(name: str, batch: Tensor, dtype: torch.dtype, rows: Indices) -> dict[str, bytes]:
    """A batch on its way to disk: tokens, maps and features need not fit in memory."""
    limit = torch.finfo(dtype).max
    values = batch.detach().clamp(-limit, limit).to(dtype).numpy()
    layout = {f"{name}.json": json.dumps([values.dtype.name, values.shape[1:]]).encode()} if rows[0] == 0 else {}
    return {name: values.tobytes(), **layout}


def read_rows(folder: Path, name: str) -> Loader:
    dtype, shape = json.loads((folder / f"{name}.json").read_bytes())
    stored = np.memmap(folder / name, dtype, "r").reshape(-1, *shape)
    return lambda rows: torch.from_numpy(stored[rows]).float()


def cached_tokens(trunk: nn.Module, size: Size, weights_key: str, data: TrainingData, runner: Inference) -> Loader:
    """The loader takes rows of the data. No labels go into the key, so another seed or split reuses the tokens."""

    def plan_jobs() -> list[Job]:
        forward = runner.fastest(trunk, partial(whole_photos, data, size, runner.device), len(data.labels))

        def job(rows: Indices) -> dict[str, bytes]:
            (tokens,) = infer(forward, whole_photos(data, size, runner.device, rows), runner.compute)
            return as_chunk("tokens", tokens, torch.float16, rows)

        return in_batches(job, len(data.labels), batch_size(runner.compute))

    key = tokens_key(weights_key, data, runner)
    tokens = read_rows(cached("tokens", key, "Frozen transformer layers", plan_jobs), "tokens")
    return lambda rows: to_device(tokens(rows), runner.device)


def tokens_key(weights_key: str, data: TrainingData, runner: Inference) -> str:
    return fingerprint(weights_key, data.pixels_key, runner.precision)
