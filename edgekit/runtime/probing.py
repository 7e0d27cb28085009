"""What edgekit asks of a device, beside `bench`."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from .bundle import Bundle
from .errors import EdgekitError
from .files import expand_photos
from .hardware import processor_name
from .predictor import Predictor
from .runners import ModelFile, open_runner
from .runners.tensor_rt import find_tensorrt
from .sensors import Board
from .timing import race
from .verification import VerifyResult, verify_bundle

_LIBRARIES = {"onnx": "onnxruntime", "openvino": "openvino", "litert": "ai_edge_litert"}


def probe(targets: Sequence[str]) -> str:
    """What this machine is. Fails unless it has each target's own engine: a stand-in would prove nothing."""
    if "coreml" in targets:
        raise EdgekitError("Core ML does not run on a Linux board. Copy the bundle to a Mac, and run edgekit there.")
    for target in targets:
        find_tensorrt() if target == "trt" else import_module(_LIBRARIES[target])
    return Board().name or processor_name()


def race_files(files: Sequence[dict[str, Any]], size: int, seconds: float) -> list[dict[str, Any]]:
    runners = [open_runner(ModelFile(**{**file, "path": Path(file["path"])}), threads=1) for file in files]
    pixels = np.random.RandomState(0).randint(256, size=(1, size, size, 3), dtype=np.uint8)
    return [{"p50_ms": ms, "engine": runner.engine} for runner, ms in zip(runners, race(runners, pixels, seconds))]


def verify(path: str) -> VerifyResult:
    return verify_bundle(Bundle(path))


def answers(path: str, folder: str) -> list[dict[str, Any]]:
    return [prediction.to_json() for prediction in Predictor(path).stream(expand_photos([folder]))]
