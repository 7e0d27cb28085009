"""From torch to the float ONNX graph that every target starts from."""

import io
import json
import warnings

import onnx
import torch

from edgekit.models.classifier import Deployed
from edgekit.runtime.arrays import INPUT, Outputs
from edgekit.runtime.errors import EdgekitError, first_line


def trace(model: Deployed, classes: list[str], opset: int) -> onnx.ModelProto:
    size, written = model.classifier.size, io.BytesIO()
    try:
        # The TorchScript exporter: it takes a tenth of the newer one's time, and really writes opset 17.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                model,
                (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
                written,  # type: ignore[arg-type]
                input_names=[INPUT],
                output_names=list(Outputs._fields),
                dynamic_axes={name: {0: "batch"} for name in (INPUT, *Outputs._fields)},
                opset_version=opset,
                dynamo=False,
            )
    except RuntimeError as error:
        name = model.classifier.source.name
        raise EdgekitError(
            f"{name} cannot be written as ONNX opset {opset}: {first_line(error)} Choose another student."
        ) from error
    graph = onnx.load_from_string(written.getvalue())
    for node in graph.graph.node:
        node.ClearField("doc_string")  # may hold a stack trace, with local paths
    onnx.helper.set_model_props(graph, {"labels": json.dumps(classes)})
    return graph
