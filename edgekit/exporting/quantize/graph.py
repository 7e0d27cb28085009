"""An ONNX graph with its constants as tensors, and look-ups for who feeds whom."""

from collections import defaultdict
from copy import copy
from typing import Any

import onnx
import torch
from onnx import NodeProto, helper, numpy_helper
from torch import Tensor


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Graph:
    """The structure is fixed; `constants` may be changed, and `to_onnx` writes them back."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = onnx.ModelProto()
        self._model.CopyFrom(model)
        self.opset = model.opset_import[0].version
        self.input = model.graph.input[0].name
        self.outputs = [output.name for output in model.graph.output]
        self.constants = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in model.graph.initializer}
        self._model.graph.ClearField("initializer")
        self.nodes = [node for node in self._model.graph.node if not self._absorb_constant(node)]
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            if self.is_layer(node):
                self._own_parameters(node)
            for name in node.input:
                self.consumers[name].append(node)

    def is_layer(self, node: NodeProto) -> bool:
        """A node that multiplies its input by constant weights."""
        return node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in self.constants

    @property
    def layers(self) -> list[NodeProto]:
        return [node for node in self.nodes if self.is_layer(node)]

    @property
    def is_transformer(self) -> bool:
        """Matrix products, with no convolution but the one that cuts the patches."""
        kinds = [layer.op_type for layer in self.layers]
        return "MatMul" in kinds and kinds.count("Conv") <= 1

    def weight_axis(self, layer: NodeProto) -> int:
        """The weight's axis of output channels."""
        return 0 if layer.op_type == "Conv" or attributes(layer).get("transB") else 1

    def is_depthwise(self, layer: NodeProto) -> bool:
        channels, inputs_each = self.constants[layer.input[1]].shape[:2]
        return layer.op_type == "Conv" and inputs_each == 1 and attributes(layer).get("group", 1) == channels

    def sole_consumer(self, tensor: str) -> NodeProto | None:
        consumers = self.consumers[tensor]
        return consumers[0] if len(consumers) == 1 and tensor not in self.outputs else None

    def skip_branch(self, node: NodeProto) -> str | None:
        """If the node adds a convolution's output to another activation, that other one."""
        if node.op_type != "Add" or self.constants.keys() & set(node.input):
            return None
        from_conv = [name in self.producer and self.producer[name].op_type == "Conv" for name in node.input]
        mains = [side for side in (0, 1) if from_conv[side]]
        mains.sort(key=lambda side: self.sole_consumer(node.input[side]) is None)
        return str(node.input[1 - mains[0]]) if mains else None

    def copy(self) -> "Graph":
        twin = copy(self)
        twin.constants = {name: value.detach().clone() for name, value in self.constants.items()}
        return twin

    def to_onnx(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.ClearField("node")
        model.graph.node.extend(self.nodes)
        used = {name: value for name, value in self.constants.items() if self.consumers[name]}
        model.graph.initializer.extend(numpy_helper.from_array(v.detach().numpy(), k) for k, v in used.items())
        return model

    def _absorb_constant(self, node: NodeProto) -> bool:
        value: Tensor | None = None
        if node.op_type == "Constant" and "value" in attributes(node):
            value = torch.tensor(numpy_helper.to_array(attributes(node)["value"]))
        elif node.op_type == "Identity":
            value = self.constants.get(node.input[0])
        if value is not None:
            self.constants[node.output[0]] = value
        return value is not None

    def _own_parameters(self, layer: NodeProto) -> None:
        """The exporter shares equal weights and omits zero biases; changing one layer needs neither."""
        weight = self.constants[layer.input[1]]
        self.constants[f"{layer.name}.weight"] = weight.clone()
        layer.input[1] = f"{layer.name}.weight"
        if layer.op_type != "MatMul":
            has_bias = len(layer.input) > 2 and layer.input[2]
            bias = self.constants[layer.input[2]] if has_bias else torch.zeros(weight.shape[self.weight_axis(layer)])
            self.constants[f"{layer.name}.bias"] = bias.clone()
            del layer.input[2:]
            layer.input.append(f"{layer.name}.bias")
