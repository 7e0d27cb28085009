"""From torch to the float ONNX graph that every target starts from."""

import json
import math

import onnx
import torch
from timm.utils import reparameterize_model

from edgekit.methods.episodic import Head
from edgekit.models.classifier import Deployed
from edgekit.models.foreign.graphs import traced
from edgekit.runtime.arrays import HEAD_INPUTS, HEAD_OUTPUT, INPUT


def trace(model: Deployed, classes: list[str], opset: int) -> onnx.ModelProto:
    inputs = {INPUT: torch.zeros(2, *model.classifier.shape, 3, dtype=torch.uint8)}
    axes = {name: {0: "batch"} for name in (INPUT, *model.outputs)}
    # Some students train with parallel branches, which fold into one convolution each.
    graph = traced(reparameterize_model(model), model.classifier.source.name, inputs, axes, opset)
    if "probabilities" in model.outputs:
        onnx.helper.set_model_props(graph, {"labels": json.dumps(classes)})
    return graph


def trace_head(head: Head, opset: int) -> onnx.ModelProto:
    queries, prototypes = HEAD_INPUTS
    width = math.prod(head.map_shape)
    axes = {queries: {0: "batch"}, prototypes: {0: "classes"}, HEAD_OUTPUT: {0: "batch", 1: "classes"}}
    return traced(
        head.eval(), "The head", {queries: torch.ones(2, width), prototypes: torch.ones(3, width)}, axes, opset
    )
