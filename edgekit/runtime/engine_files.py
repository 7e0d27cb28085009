"""The `build` command: a TensorRT engine as a standard file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Callable

import numpy as np

from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.engines.trt.session import TensorRTSession
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.storage.documents import write_atomically


@dataclass(frozen=True)
class BuildResult:
    file: Path
    engine: str  # the version of TensorRT and the GPU, to both of which the file belongs
    size_mb: float
    seconds: float


def build_here(bundle: Bundle) -> tuple[str, bytes]:
    """What built the engine, and the engine. It also stays in the cache, so the runtime's first start is quick."""
    runner = bundle.open_runner()
    runner.run(np.zeros((1, *bundle.preprocessing.shape, 3), np.uint8))  # a few-shot head gets its engine too
    return runner.engine, TensorRTSession.plan_of(bundle.model_file())


def write_engine(
    bundle: Bundle, out: str | Path | None, force: bool, build: Callable[[Bundle], tuple[str, bytes]] = build_here
) -> BuildResult:
    started, file = monotonic(), Path(out) if out is not None else bundle.path / "model.engine"
    if bundle.manifest.target != "trt":
        raise EdgekitError(f"Only TensorRT builds engines. Export the run of {bundle.path} with --target trt.")
    if file.suffix.lower() not in (".engine", ".plan"):
        raise EdgekitError(f"--out must end in .engine or .plan, and {file} does not.")
    if file.is_dir() or (file.exists() and not force):
        raise EdgekitError(f"{file} exists. Choose another --out, or add --force.")
    engine, plan = build(bundle)
    write_atomically(file, plan)
    return BuildResult(file, engine, round(len(plan) / 1e6, 2), round(monotonic() - started, 1))
