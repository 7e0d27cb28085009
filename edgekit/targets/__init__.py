"""One module for each export target, and the table of their names."""

from edgekit.targets.base import Target
from edgekit.targets.core_ml import COREML
from edgekit.targets.lite_rt import LITERT
from edgekit.targets.onnx_runtime import ONNX
from edgekit.targets.open_vino import OPENVINO
from edgekit.targets.tensorrt import TENSORRT

__all__ = ["TARGETS", "Target"]

TARGETS = {target.name: target for target in (ONNX, OPENVINO, TENSORRT, LITERT, COREML)}
