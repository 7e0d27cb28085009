"""One session class per engine, and which of them serves each target."""

from __future__ import annotations

from typing import Callable

from ..errors import EdgekitError, first_line, look_up, missing_library
from ..hardware import hardware_kind
from .base import GraphRunner, ModelFile, Runner, Session
from .core_ml import CoreMLSession
from .lite_rt import LiteRTSession
from .onnx_runtime import OnnxRuntimeSession
from .open_vino import OpenVinoSession
from .tensor_rt import tensorrt_or_stand_in

__all__ = ["SESSIONS", "ModelFile", "Runner", "Session", "open_runner", "open_session"]

SESSIONS: dict[str, Callable[[ModelFile, int, bool], Session]] = {
    "onnx": OnnxRuntimeSession,
    "openvino": OpenVinoSession,
    "trt": tensorrt_or_stand_in,
    "litert": LiteRTSession,
    "coreml": CoreMLSession,
}


def open_session(file: ModelFile, threads: int = 0, plain: bool = False) -> Session:
    load = look_up("target", file.target, SESSIONS)
    # Slow and right, where the integer kernels would be fast and silently wrong.
    saturates = file.may_saturate and hardware_kind() == "x86"
    try:
        session = load(file, threads, plain or saturates)
    except ImportError as error:
        raise EdgekitError(missing_library(error)) from error
    except EdgekitError:
        raise
    except Exception as error:  # each engine raises its own kinds
        raise EdgekitError(
            f"{file.path} does not load as {file.target} ({first_line(error)}). Upgrade the engine."
        ) from error
    if saturates:
        session.stands_in_for = "the integer kernels of a CPU with VNNI, or of ARM"
    return session


def open_runner(file: ModelFile, threads: int = 0, plain: bool = False) -> Runner:
    return GraphRunner(open_session(file, threads, plain))
