"""What edgekit asks of a device, beside `bench`."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.engine_files import build_here
from edgekit.runtime.engines import ENGINES, open_runner
from edgekit.runtime.engines.base import BuildFailed, EngineOptions, ModelFile
from edgekit.runtime.hardware import processor_name
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.measure.sensors import Board
from edgekit.runtime.measure.timing import race
from edgekit.runtime.measure.verification import VerifyResult, verify_bundle
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.scoring.decision import TOP_CLASS


def probe(targets: Sequence[str]) -> str:
    """What this machine is. Fails unless it has each target's own engine: a stand-in would prove nothing."""
    for target in targets:
        ENGINES[target].version()
    return Board().name or processor_name()


def race_files(files: Sequence[dict[str, Any]], shape: Sequence[int], seconds: float) -> list[dict[str, Any] | None]:
    """None for an INT8 file that the engine cannot build, as a float one can ship in its place."""
    pixels, runners = np.random.RandomState(0).randint(256, size=(1, *shape, 3), dtype=np.uint8), {}
    for position, file in enumerate(files):
        try:
            runner = open_runner(ModelFile(**{**file, "path": Path(file["path"])}), EngineOptions(threads=1))
            runner.run(pixels)
            runners[position] = runner
        except BuildFailed:
            if file["precision"] != "int8":
                raise
    times = dict(zip(runners, race(list(runners.values()), pixels, seconds)))
    return [{"p50_ms": times[n], "engine": runners[n].engine} if n in times else None for n in range(len(files))]


def verify(path: str, accelerator: str | None) -> VerifyResult:
    return verify_bundle(Bundle(path), accelerator=accelerator)


def build(path: str) -> dict[str, str]:
    engine, plan = build_here(Bundle(path))
    return {"engine": engine, "plan": base64.b64encode(plan).decode()}


def answers(path: str, folder: str, accelerator: str | None) -> list[dict[str, Any]]:
    """Each photo's likeliest class, whatever the thresholds make of it."""
    predictor = Predictor(path, accelerator=accelerator)
    predictor.decision = TOP_CLASS
    return [prediction.to_json() for prediction in predictor.stream(expand_photos([folder]))]
