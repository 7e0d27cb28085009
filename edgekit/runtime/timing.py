"""How fast a bundle is on this machine."""

from __future__ import annotations

import json
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter
from typing import Callable, Sequence

import numpy as np
from PIL import Image

from .bundle import Bundle
from .errors import EdgekitError, PhotoError
from .hardware import processor_name
from .photos import prepare, usable_cores
from .predictor import Predictor
from .references import CAMERA_PHOTO

_WARM_UP_CALLS = 5
_TURNS = 5


@dataclass(frozen=True)
class BenchResult:
    bundle: str
    target: str
    precision: str
    engine: str
    stands_in_for: str | None
    processor: str
    threads: int
    batch: int
    runs: int
    p50_ms: float  # of one batch, on ready pixels
    p90_ms: float
    p99_ms: float
    photos_per_second: float
    load_ms: float  # importing the engine, checking hashes and compiling
    peak_memory_mb: float | None  # of the whole process
    size_mb: float
    photo: str  # the format and size of the photo behind the three medians below
    photo_to_label_ms: float
    decode_ms: float
    model_ms: float


def time_calls(calls: Sequence[Callable[[], object]], seconds: float) -> list[list[float]]:
    """Milliseconds of each call, warmed up. The calls take turns, so that noise hits them alike."""
    for call in calls:
        for _ in range(_WARM_UP_CALLS):
            call()
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_TURNS):
        for call, samples in zip(calls, times):
            now = perf_counter()
            end = now + seconds / _TURNS
            while now < end:
                call()
                start, now = now, perf_counter()
                samples.append((now - start) * 1e3)
    return times


def bench_bundle(path: str, threads: int, batch: int, seconds: float, photo: str | None) -> BenchResult:
    """Load time and memory mean something only in a process that has done nothing else."""
    started = perf_counter()
    bundle = Bundle(path)
    predictor = Predictor(bundle, threads)
    load_ms = (perf_counter() - started) * 1e3

    source = Path(photo) if photo else bundle.file(CAMERA_PHOTO)
    try:
        pixels = prepare(source, bundle.preprocessing)
    except PhotoError as error:
        raise EdgekitError(f"Cannot read {source}: {error}.") from error
    with Image.open(source) as image:
        photo_kind = f"{image.width}x{image.height} {image.format}"
    ready = np.stack([pixels] * batch)
    (latencies,) = time_calls([lambda: predictor.runner.execute(ready)], seconds)
    stages = [
        lambda: predictor.predict_one(source),
        lambda: prepare(source, bundle.preprocessing),
        lambda: predictor.run(ready[:1]),
    ]
    whole, decode, model = (round(float(np.median(times)), 3) for times in time_calls(stages, seconds / 6))
    p50, p90, p99 = (round(float(value), 3) for value in np.percentile(latencies, [50, 90, 99]))
    return BenchResult(
        bundle=path,
        target=bundle.target,
        precision=bundle.precision,
        engine=predictor.runner.engine,
        stands_in_for=predictor.runner.stands_in_for,
        processor=processor_name(),
        threads=threads or usable_cores(),
        batch=batch,
        runs=len(latencies),
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        photos_per_second=round(batch * 1e3 / float(np.mean(latencies)), 1),
        load_ms=round(load_ms, 1),
        peak_memory_mb=_peak_memory_mb(),
        size_mb=round(bundle.model_bytes / 1e6, 2),
        photo=photo_kind,
        photo_to_label_ms=whole,
        decode_ms=decode,
        model_ms=model,
    )


def _peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        # getrusage would report the peak of the parent that started this process.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return round(int(peak.group(1)) * 1024 / 1e6, 1) if peak else None
    import resource

    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1)


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(bench_bundle(**json.load(sys.stdin)))))
    except EdgekitError as mistake:
        sys.exit(str(mistake))
