"""One session class for each engine, and the table of the targets that they run."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Dict, Type

from edgekit.runtime.engines.base import (
    DEFAULT_OPTIONS,
    EngineOptions,
    EngineUnavailable,
    GraphRunner,
    ModelFile,
    Runner,
    Session,
)
from edgekit.runtime.engines.coreml import CoreMLSession
from edgekit.runtime.engines.litert import LiteRTSession
from edgekit.runtime.engines.onnx import OnnxRuntimeSession
from edgekit.runtime.engines.openvino import OpenVinoSession
from edgekit.runtime.engines.trt.session import TensorRTSession
from edgekit.runtime.errors import EdgekitError, first_line, look_up
from edgekit.runtime.hardware import hardware_kind

ENGINES: Dict[str, Type[Session]] = {
    "onnx": OnnxRuntimeSession,
    "openvino": OpenVinoSession,
    "trt": TensorRTSession,
    "litert": LiteRTSession,
    "coreml": CoreMLSession,
}

# Opens a file whose own engine is missing, or raises that error again. Only a host has stand-ins.
StandIn = Callable[[ModelFile, EngineOptions, EngineUnavailable], Session]


def may_saturate(file: ModelFile) -> bool:
    """Whether the file's integer sums can overflow on an x86 CPU without VNNI."""
    return file.weight_bits == 8 and ENGINES[file.target].needs_vnni_for_8_bits


def open_session(file: ModelFile, options: EngineOptions = DEFAULT_OPTIONS, stand_in: StandIn | None = None) -> Session:
    engine = look_up("target", file.target, ENGINES)
    if options.accelerator and not engine.has_accelerators:
        raise EdgekitError(f"Only onnx and openvino bundles take --accelerator. {engine.name} chooses for itself.")
    engine = engine.exact_engine if options.exact and engine.exact_engine else engine
    # Slow and right, where the integer kernels would be fast and silently wrong.
    saturates = (
        may_saturate(file) and hardware_kind() == "x86" and (options.accelerator or "cpu").lower().startswith("cpu")
    )
    try:
        session = engine(file, replace(options, exact=options.exact or saturates))
    except EngineUnavailable as absence:
        if stand_in is None:
            raise
        session = stand_in(file, options, absence)
        session.stands_in_for = engine.name
    except EdgekitError:
        raise
    except Exception as error:  # each engine raises its own kinds
        raise EdgekitError(
            f"{file.path} does not load as {file.target} ({first_line(error)}). Upgrade the engine."
        ) from error
    if saturates:
        session.stands_in_for = "the integer kernels of a CPU with VNNI, or of ARM"
    return session


def open_runner(file: ModelFile, options: EngineOptions = DEFAULT_OPTIONS, stand_in: StandIn | None = None) -> Runner:
    return GraphRunner(open_session(file, options, stand_in), file.plain)
