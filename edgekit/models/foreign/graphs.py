"""An ONNX graph as a frozen backbone. A run stores in this form any model whose code it cannot name."""

import hashlib
import io
import warnings
from functools import lru_cache
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import compose, version_converter
from torch import Tensor, nn

from edgekit.models.backbones import PRETRAINED, BuiltSource, SavedHead
from edgekit.models.foreign.opsets import lowered
from edgekit.runtime.errors import EdgekitError, first_line

AS_GRAPH = "graph:"  # starts the name of such a model
STORED_GRAPH = "backbone.graph"  # among a classifier's weights
_DOMAIN = "edgekit"
_OPSET = 16  # the lowest that a target asks for, since converting upwards is the reliable way


class GraphBackbone(nn.Module):
    """The graph maps normalised images, [photos, 3, height, width], to features. ONNX Runtime runs it on the CPU."""

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.content, self._width = content, 0
        self.register_buffer("graph", torch.frombuffer(bytearray(content), dtype=torch.uint8))

    def forward(self, images: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            placeholder: Tensor = _Placeholder.apply(images, self._width)
            return placeholder
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise RuntimeError("it is an ONNX graph")  # a trace would record the outputs as constants
        features = torch.from_numpy(run_graph(self.content, images.detach().float().cpu().contiguous().numpy()))
        self._width = features.shape[1]
        return features.to(images.device)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.forward(images)

    def forward_head(self, features: Tensor) -> Tensor:
        return features


class _Placeholder(torch.autograd.Function):
    """Marks the backbone's place in a traced graph."""

    @staticmethod
    def forward(_: Any, images: Tensor, width: int) -> Tensor:
        return images.new_zeros(len(images), width)

    @staticmethod
    def symbolic(graph: Any, images: Any, width: int) -> Any:
        return graph.op(f"{_DOMAIN}::Backbone", images).setType(images.type().with_sizes([None, width]))


def graph_source(name: str, content: bytes, head: SavedHead | None = None, **facts: Any) -> BuiltSource:
    sides = [side if isinstance(side, int) else 0 for side in _session(content).get_inputs()[0].shape[2:]]
    facts["recorded"] = {**facts.get("recorded", {}), "fixed_input_size": True}
    return BuiltSource(
        name,
        PRETRAINED,
        **facts,
        fixed_shape=(sides[0], sides[1]) if all(sides) else None,
        build=lambda _: (GraphBackbone(content), head),
        key=hashlib.sha256(content).hexdigest(),
    )


def run_graph(content: bytes, inputs: Any) -> Any:
    try:
        session = _session(content)
        return session.run(None, {session.get_inputs()[0].name: inputs})[0]
    except Exception as error:  # ONNX Runtime's own kinds
        raise RuntimeError(first_line(error)) from error


@lru_cache(2)
def _session(content: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def traced(model: nn.Module, name: str, inputs: dict[str, Tensor], axes: dict[str, Any], opset: int) -> onnx.ModelProto:
    """`axes` has the free axes of each input, then of each output."""
    written = io.BytesIO()
    try:
        # The TorchScript exporter: it takes a tenth of the newer one's time, and really writes opset 17.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                model,
                tuple(inputs.values()),
                written,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(axes)[len(inputs) :],
                dynamic_axes=axes,
                opset_version=opset,
                dynamo=False,
            )
    except RuntimeError as error:
        raise EdgekitError(
            f"{name} cannot be written as ONNX opset {opset}: {first_line(error)} Choose another student."
        ) from error
    graph = onnx.load_from_string(written.getvalue())
    for node in graph.graph.node:
        node.ClearField("doc_string")  # may hold a stack trace, with local paths
    backbones = [module for module in model.modules() if isinstance(module, GraphBackbone)]
    return _spliced(graph, onnx.load_from_string(backbones[0].content), opset) if backbones else graph


def frozen(backbone: nn.Module, name: str, example: Tensor) -> GraphBackbone:
    """`example` holds three images or more, so that a batch size that tracing has fixed shows."""
    if isinstance(backbone, GraphBackbone):
        return backbone
    axes = {"images": {0: "batch"}, "features": {0: "batch"}}
    graph = GraphBackbone(traced(backbone.eval(), name, {"images": example[:2]}, axes, _OPSET).SerializeToString())
    try:
        with torch.no_grad():
            expected = backbone(example)
        if (graph(example) - expected).norm() <= 1e-2 * expected.norm():
            return graph
    except RuntimeError:
        pass
    raise EdgekitError(f"{name} gives other answers as an ONNX graph than in torch. Choose another student.")


def _spliced(outer: onnx.ModelProto, inner: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Where the inner graph's operators have no older form, the whole graph keeps its opset."""
    if inner.opset_import[0].version < opset:
        inner = version_converter.convert_version(inner, opset)
    else:  # 17 is the first with layer normalisation
        inner = lowered(inner, opset) or lowered(inner, min(17, inner.opset_import[0].version)) or inner
    outer.ClearField("opset_import")
    outer.opset_import.append(inner.opset_import[0])
    outer.ir_version = max(outer.ir_version, inner.ir_version)
    name_nodes(inner)
    inside, nodes = compose.add_prefix(inner, "backbone/").graph, list(outer.graph.node)
    (position,) = [position for position, node in enumerate(nodes) if node.domain == _DOMAIN]
    ends = {inside.input[0].name: nodes[position].input[0], inside.output[0].name: nodes[position].output[0]}
    for node in inside.node:
        node.input[:], node.output[:] = ([ends.get(name, name) for name in own] for own in (node.input, node.output))
    outer.graph.ClearField("node")
    outer.graph.node.extend([*nodes[:position], *inside.node, *nodes[position + 1 :]])
    outer.graph.initializer.extend(inside.initializer)
    outer.graph.ClearField("value_info")
    return outer


def name_nodes(model: onnx.ModelProto) -> None:
    """Quantization tells layers apart by their names, which ONNX leaves optional."""
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
