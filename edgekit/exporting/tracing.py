"""From torch to the float ONNX graph that every target starts from."""

import io
import json
import math
import warnings

import onnx
import torch
from timm.utils import reparameterize_model

from edgekit.methods.episodic import Head
from edgekit.models.classifier import Deployed
from edgekit.runtime.arrays import HEAD_INPUTS, HEAD_OUTPUT, INPUT
from edgekit.runtime.errors import EdgekitError, first_line


def trace(model: Deployed, classes: list[str], opset: int) -> onnx.ModelProto:
    inputs = {INPUT: torch.zeros(2, *model.classifier.shape, 3, dtype=torch.uint8)}
    axes = {name: {0: "batch"} for name in (INPUT, *model.outputs)}
    # Some students train with parallel branches, which fold into one convolution each.
    graph = _traced(reparameterize_model(model), model.classifier.source.name, inputs, axes, opset)
    if "probabilities" in model.outputs:
        onnx.helper.set_model_props(graph, {"labels": json.dumps(classes)})
    return graph


def trace_head(head: Head, opset: int) -> onnx.ModelProto:
    queries, prototypes = HEAD_INPUTS
    width = math.prod(head.map_shape)
    axes = {queries: {0: "batch"}, prototypes: {0: "classes"}, HEAD_OUTPUT: {0: "batch", 1: "classes"}}
    return _traced(
        head.eval(), "The head", {queries: torch.ones(2, width), prototypes: torch.ones(3, width)}, axes, opset
    )


def _traced(
    model: torch.nn.Module, name: str, inputs: dict[str, torch.Tensor], axes: dict[str, dict[int, str]], opset: int
) -> onnx.ModelProto:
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
    return graph
