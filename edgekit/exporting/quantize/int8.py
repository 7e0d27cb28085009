"""An INT8 model in the making: a float graph, and the grids that its tensors are rounded to."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from onnx import ModelProto, NodeProto
from torch import Tensor

from edgekit.exporting.quantize.equalization import equalized
from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.ranges import Grid, estimate_grids
from edgekit.exporting.quantize.simulation import Tap
from edgekit.runtime.arrays import Pixels
from edgekit.settings.profile import Profile


@dataclass(frozen=True)
class Int8Model:
    graph: Graph
    profile: Profile
    # ONNX Runtime has an integer kernel only for a node with rounded outputs too. Other engines fuse more without.
    rounds_outputs: bool
    grids: dict[str, Grid] = field(default_factory=dict)
    weight_steps: dict[str, Tensor] = field(default_factory=dict)  # one for each output channel
    kept_float: frozenset[str] = frozenset()  # node names

    @classmethod
    def calibrated(cls, graph: Graph, profile: Profile, rounds_outputs: bool, pixels: Pixels) -> "Int8Model":
        model = cls(equalized(graph, pixels, rounds_outputs), profile, rounds_outputs)
        symmetric = profile.activations == "int8-symmetric"
        grids = estimate_grids(model.graph, pixels, model.rounded_activations(), profile.range_estimator, symmetric)
        for node in model.graph.nodes:
            # With one grid on both sides, engines pool the integers as they are.
            if node.op_type == "MaxPool" and node.input[0] in grids and node.output[0] in grids:
                grids[node.output[0]] = grids[node.input[0]]
        weight_steps = {}
        for name, layer in model.rounded_weights().items():
            weight = model.graph.constants[name]
            others = [axis for axis in range(weight.ndim) if axis != graph.weight_axis(layer)]
            weight_steps[name] = weight.abs().amax(others, keepdim=True).clamp_min(1e-12) / model.largest_weight(layer)
        return replace(model, grids=grids, weight_steps=weight_steps)

    def integer_nodes(self) -> list[NodeProto]:
        graph = self.graph
        return [
            node
            for node in graph.nodes
            if node.name not in self.kept_float and (graph.is_layer(node) or graph.skip_branch(node))
        ]

    def activations_of(self, node: NodeProto) -> list[str]:
        """The tensors that are rounded because this node computes in integers."""
        if not self.rounds_outputs and (skip := self.graph.skip_branch(node)):
            return [skip]  # the sum then fuses into the other branch's convolution
        inputs = [name for name in node.input if name not in self.graph.constants]
        if not self.rounds_outputs or node.op_type in ("Gemm", "MatMul"):  # rounded logits would tie
            return inputs
        fused = self.fused_activation(node)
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

    def with_rounded_weights(self) -> ModelProto:
        """The float graph, in which the weights already lie on their grids."""
        graph, rounded = self.graph.copy(), self.tap()
        graph.constants = {name: rounded(name, value) for name, value in graph.constants.items()}
        return graph.to_onnx()

    def fused_activation(self, node: NodeProto) -> NodeProto | None:
        """A ReLU after the node that rounding makes needless: a grid that starts at 0 clips as it does."""
        follower = self.graph.sole_consumer(node.output[0])
        fuses = self.rounds_outputs and self.profile.activations != "int8-symmetric" and node.op_type in ("Conv", "Add")
        return follower if fuses and follower is not None and follower.op_type in ("Relu", "Clip") else None

    def largest_weight(self, layer: NodeProto) -> int:
        # Depthwise kernels widen before they add, so they cannot saturate.
        return 64 if self.profile.weight_bits == 7 and not self.graph.is_depthwise(layer) else 127

    def _rounded_weight(self, layer: NodeProto, weight: Tensor) -> Tensor:
        steps, largest = self.weight_steps[layer.input[1]], self.largest_weight(layer)
        rounded = (weight.detach() / steps).round().clamp(-largest, largest) * steps
        return rounded + (weight - weight.detach())  # gradients pass straight through
