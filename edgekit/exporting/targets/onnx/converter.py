"""ONNX, for ONNX Runtime."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgekit.exporting.quantize.graph import attributes
from edgekit.exporting.quantize.half import to_fp16
from edgekit.exporting.targets.conversion import Converter
from edgekit.runtime.logs import log
from edgekit.settings.profile import Precision, Profile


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


def _for_phones(model: onnx.ModelProto, profile: Profile) -> onnx.ModelProto:
    """Phones' accelerators take only fixed shapes, and Core ML's no Flatten."""
    from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed

    if profile.phone:
        make_dim_param_fixed(model.graph, "batch", 1)
        model.graph.ClearField("value_info")
        rows = [n for n in model.graph.node if n.op_type == "Flatten" and attributes(n).get("axis", 1) == 1]
        if rows:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, -1], np.int64), "one_row"))
        for node in rows:
            node.CopyFrom(onnx.helper.make_node("Reshape", [node.input[0], "one_row"], node.output, node.name))
    return model


def _check_mobile_usability(file: Path, profile: Profile) -> dict[str, Any]:
    from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

    if not profile.phone:
        return {}
    usable = bool(analyze_model(file, logger=logging.Logger("usability", logging.ERROR)))
    if not usable:
        log.warning("ONNX Runtime's mobile check advises its CPU provider for this model, not NNAPI or Core ML.")
    return {"mobile_usability": usable}


CONVERTER = Converter(
    rounding="inputs and outputs",
    write=write_onnx,
    adapt=_for_phones,
    inspect=_check_mobile_usability,
)
