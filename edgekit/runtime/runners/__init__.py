"""One runner per engine, and which of them serves each target."""

from __future__ import annotations

from pathlib import Path

from ..errors import EdgekitError, look_up
from ..hardware import hardware_kind
from .base import FileRunner, Runner
from .onnx_runtime import OnnxRuntimeRunner, TensorRTStandIn
from .open_vino import OpenVinoRunner

__all__ = ["RUNNERS", "Runner", "open_runner"]

RUNNERS: dict[str, type[FileRunner]] = {"onnx": OnnxRuntimeRunner, "openvino": OpenVinoRunner, "trt": TensorRTStandIn}


def open_runner(target: str, graph: Path, weight_bits: int | None, threads: int = 0, plain: bool = False) -> Runner:
    """`weight_bits` is None for a float model."""
    runner_class = look_up("target", target, RUNNERS)
    # Slow and right, where the integer kernels would be fast and silently wrong.
    saturates = weight_bits == 8 and hardware_kind() == "x86"
    try:
        runner = runner_class(graph, threads, plain or saturates)
    except ImportError as error:
        raise EdgekitError(f"A '{target}' bundle needs {error.name}. Run: pip install {error.name}") from error
    if saturates:
        runner.stands_in_for = runner.stands_in_for or "the integer kernels of a CPU with VNNI, or of ARM"
    return runner
