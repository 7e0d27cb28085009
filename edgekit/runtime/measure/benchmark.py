"""How fast bundles are on this machine."""

from __future__ import annotations

import io
import math
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from PIL import Image

from edgekit.runtime.arrays import Pixels
from edgekit.runtime.bundle.manifest import Manifest
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.bundle.references import CAMERA_PHOTO, reference_image
from edgekit.runtime.engines import ENGINES
from edgekit.runtime.engines.base import EngineOptions, Runner, Session
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.hardware import processor_name
from edgekit.runtime.inputs.photos import Photo, Preprocessing, prepare
from edgekit.runtime.measure.bare_graph import BareGraph, is_bare_graph
from edgekit.runtime.measure.sensors import Board
from edgekit.runtime.measure.timing import median_ms, take_turns
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.rpc import call_in_fresh_process
from edgekit.runtime.threads import usable_cores

_MAX_BATCH = 4096
_LONGEST_SIDE_TIMING = 1.0  # seconds, for each figure beside the main one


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
    p50_ms: float  # of one batch, on ready pixels, with any transfers to and from a GPU
    p90_ms: float
    p99_ms: float
    compute_p50_ms: float | None  # without those transfers
    photos_per_second: float
    slowdown: float  # the last fifth's median over the first fifth's: throttling shows here
    load_ms: float | None  # importing the engine, checking hashes, compiling, and the first answer
    peak_memory_mb: float | None  # of a process that holds this bundle alone
    gpu_memory_mb: float | None  # what the GPU's free memory fell by, with TensorRT
    size_mb: float
    photo: str | None  # the format and size of the photo behind the three medians below; trtexec times none
    photo_to_label_ms: float | None
    decode_ms: float | None
    model_ms: float | None
    board: str | None
    jetpack: str | None
    jetson_linux: str | None
    power_mode: str | None
    temperature_c: float | None  # the highest
    watts: float | None  # the whole module's mean
    millijoules_per_photo: float | None
    timeline: list[dict[str, Any]]  # for each turn: second, p50_ms, watts, temperature_c


def check_settings(threads: int, batch: int, seconds: float) -> None:
    if threads < 0 or not 1 <= batch <= _MAX_BATCH or not 0 < seconds < math.inf:
        raise EdgekitError(f"--threads must be 0 or more, --batch from 1 to {_MAX_BATCH}, and --seconds above 0.")


def bench_bundles(
    paths: Sequence[str], threads: int, batch: int, seconds: float, photo: str | None, accelerator: str | None = None
) -> list[BenchResult]:
    check_settings(threads, batch, seconds)
    board, subjects = (
        Board(),
        [_Subject(path, EngineOptions(threads, accelerator=accelerator), batch, photo) for path in paths],
    )
    started = perf_counter()
    for position, samples in take_turns([subject.execute for subject in subjects], seconds):
        # Read as the turn ends: the monitor averages over the moment before, and no thread disturbs the timing.
        readings = {"watts": board.watts(), "temperature_c": board.celsius()}
        turn = {"second": round(perf_counter() - started, 2), "p50_ms": round(float(np.median(samples)), 4), **readings}
        subjects[position].timeline.append(turn)
        subjects[position].latencies += samples
    return [subject.result(board, min(seconds / 6, _LONGEST_SIDE_TIMING)) for subject in subjects]


def footprint(path: str, threads: int, batch: int, accelerator: str | None) -> dict[str, Any]:
    """Means something only in a process that has done nothing else."""
    started = perf_counter()
    engine = ENGINES["onnx" if is_bare_graph(path) else Manifest.read(Path(path)).target]
    before, model = engine.gpu_memory_mb(), _opened(path, EngineOptions(threads, accelerator=accelerator), batch)
    model.call_on(np.zeros((batch, *model.preprocessing.shape, 3), np.uint8))()
    load_ms, after = round((perf_counter() - started) * 1e3, 1), engine.gpu_memory_mb()
    on_gpu = None if before is None or after is None else round(max(after - before, 0), 1)
    return {"load_ms": load_ms, "peak_memory_mb": _peak_memory_mb(), "gpu_memory_mb": on_gpu}


class _Timed(NamedTuple):
    """What timing needs of a bundle or of a bare ONNX file."""

    target: str
    precision: str
    size_bytes: int
    engine: Runner | Session
    preprocessing: Preprocessing
    call_on: Callable[[Pixels], Callable[[], object]]  # the model alone, on these pixels
    without_transfers: Callable[[Pixels], Callable[[], None] | None]
    label: Callable[[Photo], object]


def _opened(path: str, options: EngineOptions, batch: int) -> _Timed:
    if is_bare_graph(path):
        graph = BareGraph(path, options, batch)
        return _Timed(
            *("onnx", "as stored", Path(path).stat().st_size, graph.session, graph.preprocessing),
            call_on=lambda pixels: partial(graph.session.run, graph.feeds(pixels)),
            without_transfers=lambda _: None,
            label=lambda photo: graph.session.run(graph.feeds(prepare(photo, graph.preprocessing)[None])),
        )
    bundle = Bundle(path)
    predictor, manifest = Predictor(bundle, options.threads, options.accelerator), bundle.manifest
    return _Timed(
        *(manifest.target, manifest.precision, bundle.model_bytes, predictor.runner, bundle.preprocessing),
        call_on=lambda pixels: partial(predictor.runner.execute, pixels),
        without_transfers=predictor.runner.without_transfers,
        label=predictor.predict_one,
    )


class _Subject:
    def __init__(self, path: str, options: EngineOptions, batch: int, photo: str | None) -> None:
        self._path, self._options, self._model = path, options, _opened(path, options, batch)
        try:
            self._photo = Path(photo).read_bytes() if photo else reference_image(CAMERA_PHOTO)
            self._pixels = np.stack([prepare(self._photo, self._model.preprocessing)] * batch)
        except (PhotoError, OSError) as error:
            raise EdgekitError(f"Cannot read {photo}: {error}.") from error
        self.execute = self._model.call_on(self._pixels)
        self.latencies: list[float] = []
        self.timeline: list[dict[str, Any]] = []

    def result(self, board: Board, seconds: float) -> BenchResult:
        timed, batch = self._model, len(self._pixels)
        stages = [
            lambda: timed.label(self._photo),
            lambda: prepare(self._photo, timed.preprocessing),
            timed.call_on(self._pixels[:1]),
        ]
        whole, decode, model = median_ms(stages, seconds)
        compute = timed.without_transfers(self._pixels)
        p50, p90, p99 = (round(float(value), 4) for value in np.percentile(self.latencies, [50, 90, 99]))
        each_ms, fifth = float(np.mean(self.latencies)) / batch, len(self.timeline) // 5
        medians, powers, heats = (self._readings(key) for key in ("p50_ms", "watts", "temperature_c"))
        with Image.open(io.BytesIO(self._photo)) as image:
            photo_kind = f"{image.width}x{image.height} {image.format}"
        return BenchResult(
            bundle=self._path,
            target=timed.target,
            precision=timed.precision,
            engine=timed.engine.engine,
            stands_in_for=timed.engine.stands_in_for,
            processor=processor_name(),
            threads=self._options.threads or usable_cores(),
            batch=batch,
            runs=len(self.latencies),
            p50_ms=p50,
            p90_ms=p90,
            p99_ms=p99,
            compute_p50_ms=median_ms([compute], seconds)[0] if compute else None,
            photos_per_second=round(1e3 / each_ms, 1),
            slowdown=round(float(np.median(medians[-fifth:]) / np.median(medians[:fifth])), 2),
            size_mb=round(timed.size_bytes / 1e6, 2),
            photo=photo_kind,
            photo_to_label_ms=whole,
            decode_ms=decode,
            model_ms=model,
            board=board.name,
            jetpack=board.jetpack,
            jetson_linux=board.jetson_linux,
            power_mode=board.power_mode(),
            temperature_c=max(heats, default=None),
            watts=round(float(np.mean(powers)), 2) if powers else None,
            millijoules_per_photo=round(float(np.mean(powers)) * each_ms, 3) if powers else None,
            timeline=self.timeline,
            **call_in_fresh_process(
                "footprint",
                path=self._path,
                threads=self._options.threads,
                batch=batch,
                accelerator=self._options.accelerator,
            ),
        )

    def _readings(self, key: str) -> list[float]:
        return [turn[key] for turn in self.timeline if turn[key] is not None]


def _peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        # getrusage would report the peak of the parent that started this process.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return round(int(peak.group(1)) * 1024 / 1e6, 1) if peak else None
    import resource

    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1)
