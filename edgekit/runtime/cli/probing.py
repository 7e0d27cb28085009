"""What edgekit asks of a device, beside `bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

import numpy as np

from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.engines import ENGINES, open_runner
from edgekit.runtime.engines.base import EngineOptions, ModelFile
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


def race_files(files: Sequence[dict[str, Any]], shape: Sequence[int], seconds: float) -> list[dict[str, Any]]:
    runners = [
        open_runner(ModelFile(**{**file, "path": Path(file["path"])}), EngineOptions(threads=1)) for file in files
    ]
    pixels = np.random.RandomState(0).randint(256, size=(1, *shape, 3), dtype=np.uint8)
    return [{"p50_ms": ms, "engine": runner.engine} for runner, ms in zip(runners, race(runners, pixels, seconds))]


def verify(path: str) -> VerifyResult:
    return verify_bundle(Bundle(path))


def answers(path: str, folder: str) -> list[dict[str, Any]]:
    """Each photo's likeliest class, whatever the thresholds make of it."""
    predictor = Predictor(path)
    predictor.decision = TOP_CLASS
    return [prediction.to_json() for prediction in predictor.stream(expand_photos([folder]))]
