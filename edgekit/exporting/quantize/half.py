"""FP16."""

import warnings

import onnx
import torch

from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.ranges import extremes
from edgekit.runtime.arrays import Pixels

# Half of FP16's largest number, since other photos reach further than the calibration photos do.
SAFE_PEAK = torch.finfo(torch.float16).max / 2


def largest_value(graph: Graph, pixels: Pixels) -> float:
    """CPUs run FP16 graphs in FP32, so an overflow would first show on the device."""
    activations = (max(-low, high) for low, high in extremes(graph, pixels).values())
    weights = (float(graph.constants[name].abs().max()) for layer in graph.layers for name in layer.input[1:])
    return max(*activations, *weights)


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inputs and outputs keep their types."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with warnings.catch_warnings(action="ignore"):
        half = OnnxModel(
            convert_float_to_float16(model, keep_io_types=True, min_positive_val=5.96e-8, max_finite_val=65504)
        )
    half.topological_sort()  # the casts are appended out of order
    result: onnx.ModelProto = half.model
    return result
