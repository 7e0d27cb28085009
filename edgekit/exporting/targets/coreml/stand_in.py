"""Runs a Core ML package's own program in NumPy. Each FP16 result is rounded, and sums within an operator are not."""

import logging
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from edgekit.runtime.arrays import INPUT, Arrays, Floats
from edgekit.runtime.engines.base import EngineOptions, EngineUnavailable, ModelFile, Session
from edgekit.runtime.errors import EdgekitError


def _taps(x: Floats, kernel: Any, strides: Any, pad: Any, dilations: Any, fill: float) -> Iterator[Floats]:
    """For each place in the kernel, the inputs that it meets."""
    if any(pad):
        x = np.pad(x, [(0, 0), (0, 0), tuple(pad[:2]), tuple(pad[2:])], constant_values=fill)
    ends = [x.shape[2 + axis] - (kernel[axis] - 1) * dilations[axis] for axis in (0, 1)]
    for row, column in np.ndindex(*kernel):
        top, left = row * dilations[0], column * dilations[1]
        yield x[:, :, top : top + ends[0] : strides[0], left : left + ends[1] : strides[1]]


def _conv(x: Floats, weight: Floats, strides: Any, pad: Any, dilations: Any, groups: int, **rest: Any) -> Any:
    taps = np.stack(list(_taps(x, weight.shape[2:], strides, pad, dilations, 0)), 2)
    rows, columns = taps.shape[3:]
    sums = weight.reshape(groups, len(weight) // groups, -1) @ taps.reshape(groups, -1, rows * columns)
    return sums.reshape(1, -1, rows, columns) + np.reshape(rest.get("bias", 0), (-1, 1, 1))


def _pool(how: Any, fill: float, x: Floats, kernel_sizes: Any, strides: Any, pad: Any, **rest: Any) -> Any:
    """`how` ignores NaN, which stands for what a last window overhangs."""
    x = np.pad(x, [(0, 0), (0, 0), tuple(pad[:2]), tuple(pad[2:])], constant_values=fill)
    overhang = [
        (kernel_sizes[axis] - x.shape[2 + axis]) % strides[axis] * bool(rest.get("ceil_mode")) for axis in (0, 1)
    ]
    return how(list(_taps(x, kernel_sizes, strides, (0, overhang[0], 0, overhang[1]), (1, 1), np.nan)), 0)


def _softmax(x: Floats, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _layer_norm(x: Floats, axes: Any, epsilon: float, gamma: Any = 1, beta: Any = 0) -> Any:
    centred = x - x.mean(tuple(axes), keepdims=True)
    return centred / np.sqrt((centred**2).mean(tuple(axes), keepdims=True) + epsilon) * gamma + beta


def _erf(x: Floats) -> Any:
    from scipy.special import erf  # few models need it

    return erf(x)


def _slice(x: Floats, begin: Any, end: Any, **rest: Any) -> Any:
    none = [False] * x.ndim
    masks = (rest.get(name, none) for name in ("begin_mask", "end_mask", "squeeze_mask"))
    spans = zip(begin, end, rest.get("stride", [1] * x.ndim), *masks, strict=False)
    return x[
        tuple(b if one else slice(None if first else b, None if last else e, s) for b, e, s, first, last, one in spans)
    ]


# Each takes its inputs by the names that Core ML gives them.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: x + y,
    "avg_pool": lambda **inputs: _pool(np.nanmean, np.nan if inputs["exclude_padding_from_average"] else 0, **inputs),
    "cast": lambda x, dtype: x,
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "concat": lambda values, axis, interleave: np.concatenate(values, axis),
    "conv": _conv,
    "erf": _erf,
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "gelu": lambda x, mode: x * (1 + _erf(x * 0.5**0.5)) / 2,
    "identity": lambda x: x,
    "layer_norm": _layer_norm,
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "matmul": lambda x, y, transpose_x, transpose_y: (
        (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)
    ),
    "max_pool": lambda **inputs: _pool(np.nanmax, -np.inf, **inputs),
    "maximum": lambda x, y: np.maximum(x, y),
    "mul": lambda x, y: x * y,
    "pad": lambda x, pad, mode, constant_val: np.pad(
        x, [(0, 0)] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist(), mode, constant_values=constant_val
    ),
    "real_div": lambda x, y: x / y,
    "reduce_max": lambda x, axes, keep_dims: x.max(tuple(axes), keepdims=keep_dims),
    "reduce_mean": lambda x, axes, keep_dims: x.mean(tuple(axes), keepdims=keep_dims),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "reshape": lambda x, shape: x.reshape(shape),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "sigmoid_hard": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "slice_by_index": _slice,
    "softmax": _softmax,
    "split": lambda x, split_sizes, axis: np.split(x, np.cumsum(split_sizes)[:-1], axis),
    "squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "sub": lambda x, y: x - y,
    "tanh": lambda x: np.tanh(x),
    "thresholded_relu": lambda x, alpha: x * (x >= alpha),
    "transpose": lambda x, perm: x.transpose(perm),
}


def open_stand_in(file: ModelFile, options: EngineOptions, absence: EngineUnavailable) -> Session:
    if find_spec("coremltools") is None:
        raise absence
    return Simulation(file, options)


class Simulation(Session):
    engine = "a NumPy simulation of the package"
    takes_batches = plain_takes_floats = False

    def __init__(self, file: ModelFile, options: EngineOptions) -> None:
        logging.getLogger("coremltools").setLevel(logging.ERROR)  # on import, it lists all that it lacks here
        import coremltools
        from coremltools.converters.mil.frontend.milproto.load import load
        from coremltools.converters.mil.mil import types

        model = coremltools.models.MLModel(str(file.path.parent), skip_model_load=True)
        spec = model.get_spec()
        main = load(spec, spec.specificationVersion, model.weights_dir).functions["main"]
        # Values go by their identity, as the loader may give a constant the name of another.
        (self._input,) = map(id, main.inputs.values())
        self._outputs = {output.name: id(output) for output in main.outputs if output.name == "embedding"}
        self._constants: dict[int, Any] = {}
        self._steps: list[tuple[str, dict[str, Any], list[int], bool]] = []
        for operator in main.operations:
            result = operator.outputs[0]
            if operator.op_type == "classify":
                self._outputs["probabilities"] = id(operator.probabilities)
            elif operator.op_type.startswith("const"):
                value = result.val if operator.op_type == "const" else operator.materialized_val_inference()
                is_half = getattr(value, "dtype", None) == np.float16
                value = value.astype(np.float32) if is_half else value
                self._constants[id(result)] = value.item() if isinstance(value, np.generic) else value
            else:
                inputs = {
                    name: list(map(id, given)) if isinstance(given, (list, tuple)) else id(given)
                    for name, given in operator.inputs.items()
                }
                outputs = list(map(id, operator.outputs))
                self._steps.append((operator.op_type, inputs, outputs, result.dtype == types.fp16))

    def run(self, feeds: Arrays) -> Arrays:
        values = {**self._constants, self._input: feeds[INPUT].transpose(0, 3, 1, 2).astype(np.float32)}
        for kind, inputs, outputs, is_half in self._steps:
            given = {
                name: [values[each] for each in key] if isinstance(key, list) else values[key]
                for name, key in inputs.items()
            }
            if kind not in _OPERATORS or given.get("pad_type", "custom") not in ("custom", "valid"):
                raise EdgekitError(f"Core ML's '{kind}' cannot be simulated here. Use macOS, or another student.")
            results = _OPERATORS[kind](**given)
            for key, result in zip(outputs, results if isinstance(results, list) else [results], strict=True):
                values[key] = (result.astype(np.float16) if is_half else result).astype(np.float32, copy=False)
        return {name: values[key] for name, key in self._outputs.items()}
