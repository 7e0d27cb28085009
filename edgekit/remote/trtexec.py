"""`bench` through trtexec, for a board that cannot run the runtime."""

import json
from dataclasses import fields
from typing import Any

import numpy as np

from edgekit.runtime.arrays import INPUT
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.measure.benchmark import BenchResult

_FLAGS = {"fp32": [], "fp16": ["--fp16"], "int8": ["--int8", "--fp16"]}


def trtexec_options(bundle: Bundle, model: str, batch: int, seconds: float) -> list[str]:
    shape = "x".join(map(str, (batch, 3, *bundle.preprocessing.shape)))
    timing = [f"--shapes={INPUT}:{shape}", f"--duration={max(round(seconds), 1)}"]
    return [f"--onnx={model}", *timing, *_FLAGS[bundle.manifest.precision]]


def trtexec_result(bundle: Bundle, batch: int, host: str, reply: dict[str, Any]) -> BenchResult:
    if reply["status"]:
        raise EdgekitError(f"On {host}: {reply['stderr'].strip()}")
    measured = json.loads(reply["stdout"].splitlines()[-1])
    whole, compute = np.array(measured["times"]).T
    p50, p90, p99 = np.percentile(whole, [50, 90, 99]).round(4).tolist()
    fifth = max(len(whole) // 5, 1)
    known: dict[str, Any] = {
        "bundle": str(bundle.path),
        "target": "trt",
        "precision": bundle.manifest.precision,
        "engine": " ".join(filter(None, ["TensorRT", measured["version"], "through trtexec"])),
        "processor": measured["board"] or "an unknown board",
        "board": measured["board"],
        "threads": 1,
        "batch": batch,
        "runs": len(whole),
        "p50_ms": p50,
        "p90_ms": p90,
        "p99_ms": p99,
        "compute_p50_ms": round(float(np.median(compute)), 4),
        "photos_per_second": round(1e3 * batch / float(whole.mean()), 1),
        "slowdown": round(float(np.median(whole[-fifth:]) / np.median(whole[:fifth])), 2),
        "size_mb": round(bundle.model_bytes / 1e6, 2),
        "timeline": [],
    }
    unmeasured: dict[str, Any] = dict.fromkeys(field.name for field in fields(BenchResult))
    return BenchResult(**unmeasured | known)
