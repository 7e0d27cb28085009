"""An INT8 model in the making: a float graph, and the grids that its tensors are rounded to."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from onnx import NodeProto
from torch import Tensor

from edgekit.quantize.equalization import equalized
from edgekit.quantize.graph import Graph
from edgekit.quantize.ranges import Grid, estimate_grids
from edgekit.quantize.simulation import Tap, simulate
from edgekit.runtime.arrays import Pixels
from edgekit.settings.profile import Profile

_BIAS_CORRECTION_PIXELS = 128 * 160 * 160  # all its photos pass each layer together


@dataclass(frozen=True)
class Int8Model:
    graph: Graph
    profile: Profile
    # ONNX Runtime has an integer kernel only for a node with rounded outputs too. Other engines fuse more without.
    rounds_outputs: bool
    grids: dict[str, Grid] = field(default_factory=dict)
    kept_float: frozenset[str] = frozenset()  # node names

    @classmethod
    def calibrated(cls, graph: Graph, profile: Profile, rounds_outputs: bool, pixels: Pixels) -> "Int8Model":
        model = cls(equalized(graph, pixels), profile, rounds_outputs)
        symmetric = profile.activations == "int8-symmetric"
        grids = estimate_grids(model.graph, pixels, model.rounded_activations(), profile.range_estimator, symmetric)
        for node in graph.nodes:
            # With one grid on both sides, engines pool the integers as they are.
            if node.op_type == "MaxPool" and node.input[0] in grids and node.output[0] in grids:
                grids[node.output[0]] = grids[node.input[0]]
        return replace(model, grids=grids)

    def integer_nodes(self) -> list[NodeProto]:
        graph = self.graph
        layer_outputs = {layer.output[0] for layer in graph.layers if layer.op_type == "Conv"}
        return [
            node
            for node in graph.nodes
            if node.name not in self.kept_float
            and (
                graph.is_layer(node)
                or (  # a convolution's residual connection
                    self.rounds_outputs
                    and node.op_type == "Add"
                    and layer_outputs.intersection(node.input)
                    and not graph.constants.keys() & set(node.input)
                )
            )
        ]

    def activations_of(self, node: NodeProto) -> list[str]:
        """The tensors that are rounded because this node computes in integers."""
        inputs = [name for name in node.input if name not in self.graph.constants]
        if not self.rounds_outputs or node.op_type in ("Gemm", "MatMul"):  # rounded logits would tie
            return inputs
        fused = self._fused_activation(node)
        return [*inputs, (node if fused is None else fused).output[0]]

    def rounded_activations(self) -> set[str]:
        return {name for node in self.integer_nodes() for name in self.activations_of(node)}

    def rounded_weights(self) -> dict[str, NodeProto]:
        return {node.input[1]: node for node in self.integer_nodes() if self.graph.is_layer(node)}

    def tap(self, only: Collection[str] | None = None) -> Tap:
        """Makes a simulation round every tensor that the engine would, or `only` some of them."""
        activations, weights = self.rounded_activations(), self.rounded_weights()

        def rounded(name: str, value: Tensor) -> Tensor:
            if only is not None and name not in only:
                return value
            if name in weights:
                return self._rounded_weight(weights[name], value)
            return self.grids[name].round(value) if name in activations else value

        return rounded

    @torch.no_grad()
    def bias_corrected(self, pixels: Pixels) -> "Int8Model":
        """Layer after layer, moves each channel's mean back to where the float model has it."""
        pixels = pixels[: max(_BIAS_CORRECTION_PIXELS // (pixels.shape[1] * pixels.shape[2]), 8)]
        graph, rounded = self.graph.copy(), self.tap()
        biases = {layer.output[0]: graph.constants[layer.input[2]] for layer in graph.layers if len(layer.input) > 2}
        float_means: dict[str, Tensor] = {}

        def channel_means(value: Tensor) -> Tensor:
            return value.mean([0, *range(2, value.ndim)], keepdim=True)

        def note(name: str, value: Tensor) -> Tensor:
            if name in biases:
                float_means[name] = channel_means(value)
            return value

        def correct(name: str, value: Tensor) -> Tensor:
            if name in biases:
                shift = float_means[name] - channel_means(value)
                biases[name] += shift.flatten()
                value = value + shift
            return rounded(name, value)

        simulate(graph, pixels, note)
        simulate(graph, pixels, correct)
        return replace(self, graph=graph)

    def to_onnx(self, example: Pixels) -> onnx.ModelProto:
        """The Q/DQ graph, written by ONNX Runtime's quantizer with our grids in place of its own."""
        from onnxruntime.quantization import QuantType, quantize_static

        signed = self.profile.activations != "uint8"
        overrides: dict[str, list[dict[str, Any]]] = {}
        for name in self.rounded_activations():
            grid = self.grids[name]
            zero_point = np.array(grid.zero_point - 128, np.int8) if signed else np.array(grid.zero_point, np.uint8)
            overrides[name] = [{"scale": np.array(grid.scale, np.float32), "zero_point": zero_point}]
        for name, layer in self.rounded_weights().items():
            narrow = self._largest_weight(layer) < 127
            overrides[name] = [{"axis": self.graph.weight_axis(layer), "symmetric": True, "reduce_range": narrow}]
        nodes = self.integer_nodes()
        nodes += [fused for node in nodes if (fused := self._fused_activation(node)) is not None]
        with TemporaryDirectory() as folder, _without_advice():
            source, written = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(self.graph.to_onnx(), source)
            quantize_static(
                source,
                written,
                _OneBatch({self.graph.input: example[:1]}),
                per_channel=True,
                activation_type=QuantType.QInt8 if signed else QuantType.QUInt8,
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                nodes_to_quantize=[node.name for node in nodes],
                extra_options={
                    "TensorQuantOverrides": overrides,
                    "QuantizeBias": self.rounds_outputs,
                    "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]
                    + ([] if self.rounds_outputs else ["Conv"]),
                },
            )
            return onnx.load(written)

    def _fused_activation(self, node: NodeProto) -> NodeProto | None:
        """A ReLU after the node that rounding makes needless: a grid that starts at 0 clips as it does."""
        follower = self.graph.sole_consumer(node.output[0])
        fuses = self.rounds_outputs and self.profile.activations != "int8-symmetric" and node.op_type in ("Conv", "Add")
        return follower if fuses and follower is not None and follower.op_type in ("Relu", "Clip") else None

    def _largest_weight(self, layer: NodeProto) -> int:
        # Depthwise kernels widen before they add, so they cannot saturate.
        return 64 if self.profile.weight_bits == 7 and not self.graph.is_depthwise(layer) else 127

    def _rounded_weight(self, layer: NodeProto, weight: Tensor) -> Tensor:
        others = [axis for axis in range(weight.ndim) if axis != self.graph.weight_axis(layer)]
        step = weight.detach().abs().amax(others, keepdim=True).clamp_min(1e-30) / self._largest_weight(layer)
        return weight + ((weight / step).round() * step - weight).detach()


class _OneBatch:
    """The quantizer insists on calibrating, though every range that it finds is overridden."""

    def __init__(self, feed: dict[str, Pixels]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantizer logs general advice through the root logger."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous)
