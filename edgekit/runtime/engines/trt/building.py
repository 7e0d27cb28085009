"""From ONNX to a TensorRT engine, with the calls that versions 8.5 to 11 share."""

from __future__ import annotations

import platform
from functools import lru_cache
from typing import Any, Mapping

from edgekit.runtime.arrays import INPUT
from edgekit.runtime.engines.base import BATCH_SIZE, BuildFailed, ModelFile
from edgekit.runtime.engines.trt.cache import CacheEntry
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.storage.documents import sha256

# By default the builder may take all memory, which a Jetson shares with its CPU.
_WORKSPACE_BYTES = 1 << 30
# Without FP16, the float layers of an INT8 engine would run in FP32.
_FLAGS = {"fp32": [], "fp16": ["FP16"], "int8": ["INT8", "FP16"]}


@lru_cache(maxsize=None)
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, for as long as the process lives."""
    return trt.Logger(trt.Logger.ERROR)


@lru_cache(maxsize=None)
def _runtime(trt: Any) -> Any:
    """It must outlive its engines."""
    return trt.Runtime(_logger(trt))


def load_engine(trt: Any, file: ModelFile, capacities: Mapping[str, int], gpu: object) -> tuple[Any, bytes]:
    """The engine and its serialized form. `capacities` holds each input's largest batch, and `gpu` tells GPUs apart."""
    machine = [gpu, trt.__version__, platform.system(), platform.machine()]
    entry = CacheEntry(machine, sha256(file.path), _FLAGS[file.precision], sorted(capacities.items()))
    plan = entry.read() or b""
    engine = _runtime(trt).deserialize_cuda_engine(plan) if plan else None
    if engine is None:
        log.info("Building the TensorRT engine. That is needed once, and can take minutes.")
        plan = build_engine(trt, file, capacities, CacheEntry(machine, "timings"))
        entry.write(plan)
        engine = _runtime(trt).deserialize_cuda_engine(plan)
    if engine is None:
        raise EdgekitError(f"TensorRT {trt.__version__} cannot load the engine that it built. Free some GPU memory.")
    return engine, plan


def build_engine(trt: Any, file: ModelFile, capacities: Mapping[str, int], timings: CacheEntry) -> bytes:
    builder = trt.Builder(_logger(trt))
    # Up to version 10, flags permit each precision. From 11, the graph's own types rule.
    has_flags = hasattr(trt.BuilderFlag, "FP16")
    kinds = trt.NetworkDefinitionCreationFlag
    network = builder.create_network(1 << int(kinds.EXPLICIT_BATCH if has_flags else kinds.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger(trt))
    if not parser.parse(file.path.read_bytes()):
        reason = parser.get_error(0).desc() if parser.num_errors else "no reason given"
        raise BuildFailed(f"TensorRT {trt.__version__} cannot read {file.path}: {reason}. Export the run again.")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    if file.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    for flag in _FLAGS[file.precision] if has_flags else ():
        config.set_flag(getattr(trt.BuilderFlag, flag))
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        capacity, each = capacities[tensor.name], tuple(tensor.shape)[1:]
        # The usual engine is tuned for single frames, and a larger one for the batches that called for it.
        usual = 1 if (tensor.name, capacity) == (INPUT, BATCH_SIZE) else capacity
        profile.set_shape(tensor.name, (1, *each), (usual, *each), (capacity, *each))
    config.add_optimization_profile(profile)
    timing_cache = config.create_timing_cache(timings.read() or b"")
    config.set_timing_cache(timing_cache, False)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BuildFailed(
            f"TensorRT {trt.__version__} could not build {file.path}. Free some memory, or export another --precision."
        )
    timings.write(bytes(timing_cache.serialize()))
    return bytes(plan)
