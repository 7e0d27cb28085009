"""ONNX, for ONNX Runtime."""

from pathlib import Path

import onnx

from edgekit.quantize.half import to_fp16
from edgekit.settings.profile import Precision
from edgekit.targets.base import Target


def write_onnx(model: onnx.ModelProto, precision: Precision, stem: Path) -> list[Path]:
    onnx.save(finished(model, precision), stem.with_suffix(".onnx"))
    return [stem.with_suffix(".onnx")]


def finished(model: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
    model = to_fp16(model) if precision == "fp16" else model
    # The quantizer declares domains that the graph does not use, and strict parsers stumble over them.
    domains = {node.domain for node in model.graph.node}
    for unused in [opset for opset in model.opset_import if opset.domain not in domains]:
        model.opset_import.remove(unused)
    onnx.checker.check_model(model)
    return model


ONNX = Target("onnx", "cpu", rounds_outputs=True, write=write_onnx, libraries=("onnx", "onnxruntime"))
