"""An ONNX graph as a torch module for one photo, which is what the phone converters take.

Going back to torch keeps all that the ladder did to the graph's weights and grids.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.exporting.quantize.graph import Graph, attributes
from edgekit.exporting.quantize.simulation import OPERATORS, simulate
from edgekit.progress import without_logs
from edgekit.runtime.errors import EdgekitError, first_line

Operators = dict[str, Callable[..., Any]]
_STDERR = 2


def _pad(a: dict[str, Any], values: Tensor, pads: list[int], fill: Any = None) -> Tensor:
    last_first = [pads[axis + side] for axis in reversed(range(values.ndim)) for side in (0, values.ndim)]
    return functional.pad(values, last_first, a.get("mode", b"constant").decode(), fill or 0)


# Here, shapes, indices and single numbers are plain Python values.
_OPERATORS: Operators = OPERATORS | {
    "Gather": lambda a, x, index: x[(slice(None),) * (a.get("axis", 0) % x.ndim) + (index,)],
    "Identity": lambda a, x: x,
    "Pad": _pad,
    "Reshape": lambda a, x, shape: x.reshape([side or x.shape[i] for i, side in enumerate(shape)]),
    "Split": lambda a, x, sizes: x.split(sizes, a.get("axis", 0)),
    "Squeeze": lambda a, x, axes: x.squeeze(axes),
    "Tanh": lambda a, x: x.tanh(),
    "Unsqueeze": lambda a, x, axes: x.unsqueeze(*axes),
}


@contextmanager
def converting(format_name: str) -> Iterator[None]:
    """Silences a converter, whose chatter would spoil `--json`, and words its failures."""
    own_stderr = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("w") as null, redirect_stdout(null), redirect_stderr(null), without_logs():
            os.dup2(null.fileno(), _STDERR)  # its native parts write there
            yield
    except (EdgekitError, ImportError, OSError):
        raise
    except Exception as error:  # each stage of a converter raises its own kinds
        raise EdgekitError(
            f"This model does not convert to {format_name}: {first_line(error)[:300]}. Choose another student."
        ) from error
    finally:
        os.dup2(own_stderr, _STDERR)
        os.close(own_stderr)


class Lifted(nn.Module):
    """Takes pixels [1, height, width, 3], and returns the graph's outputs by name. `own` adds operators."""

    def __init__(self, model: onnx.ModelProto, own: Operators | None = None) -> None:
        super().__init__()
        graph, self._operators = Graph(model), _OPERATORS | (own or {})
        sides = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
        self.example = torch.zeros(1, *sides, dtype=torch.uint8)
        self._input, self.outputs = graph.input, graph.outputs
        constants = _constants_for_one_photo(graph, self.example, set(own or ()))
        self._nodes = [node for node in graph.nodes if node.output[0] not in constants]
        if unknown := sorted({node.op_type for node in self._nodes} - self._operators.keys()):
            raise EdgekitError(
                f"edgekit cannot take the operator {unknown[0]} to a phone's own format. "
                "Choose another student, or use --target onnx with --profile android or ios."
            )
        self._plain = {n: v.tolist() for n, v in constants.items() if v.dtype == torch.int64 or v.ndim == 0}
        used = {name for node in self._nodes for name in node.input} & constants.keys() - self._plain.keys()
        for node in self._nodes:  # LiteRT's converter keeps maps channels-last only beside constants of four axes
            if node.op_type == "Mul" and (factor := constants.get(node.input[1], self.example)).shape[1:] == (1, 1):
                constants[node.input[1]] = factor[None]
        self._buffer_of = {name: f"constant{index}" for index, name in enumerate(sorted(used))}
        for name, buffer in self._buffer_of.items():
            self.register_buffer(buffer, constants[name])
        self._attributes = [attributes(node) for node in self._nodes]
        self.eval()

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        values: dict[str, Any] = {"": None, self._input: pixels, **self._plain}
        values |= {name: self.get_buffer(buffer) for name, buffer in self._buffer_of.items()}
        for node, settings in zip(self._nodes, self._attributes, strict=True):
            result = self._operators[node.op_type](settings, *(values[name] for name in node.input))
            values |= dict(zip(node.output, [result] if isinstance(result, Tensor) else result, strict=True))
        return {name: values[name] for name in self.outputs}


@torch.no_grad()
def _constants_for_one_photo(graph: Graph, example: Tensor, kept: set[str]) -> dict[str, Tensor]:
    """With a fixed batch, the shapes are constants, and so is all that is computed from them."""
    fixed, constants = {"", *graph.constants}, dict(graph.constants)
    for node in graph.nodes:
        if node.op_type == "Shape" or (node.op_type not in kept and fixed.issuperset(node.input)):
            fixed.update(node.output)

    def note(name: str, value: Tensor) -> Tensor:
        return constants.setdefault(name, value) if name in fixed else value

    if fixed > {"", *constants}:
        simulate(graph, np.asarray(example), note)
    return constants
