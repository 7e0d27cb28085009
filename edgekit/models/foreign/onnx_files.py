"""Reading someone's ONNX classifier: its layout, its last layer, and what its metadata says."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import yaml
from onnx import TensorProto, helper, numpy_helper, version_converter

from edgekit.models.backbones import SavedHead, Source
from edgekit.models.foreign.checkpoints import in_output_order
from edgekit.models.foreign.graphs import AS_GRAPH, graph_source, run_graph
from edgekit.runtime.errors import EdgekitError, first_line

_OLDEST_OPSET = 13
_AFTER_THE_HEAD = {"Softmax", "LogSoftmax", "Sigmoid", "Flatten", "Reshape", "Squeeze", "Identity"}
# For each number of input channels, the mixes of red, green and blue that they may be.
_CHANNELS = {3: {"RGB": np.eye(3), "BGR": np.eye(3)[::-1]}, 1: {"grey": np.array([[0.299, 0.587, 0.114]])}}
_ULTRALYTICS = {"mean": (0.0,) * 3, "std": (1.0,) * 3, "crop_pct": 1.0}


def onnx_sources(file: Path) -> list[Source]:
    """One for each order of the colours."""
    with _reading(file):
        model = onnx.load(file)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        sides = _checked_input(model, file)
        is_channels_last = sides[0] not in _CHANNELS
        shape = sides[:2] if is_channels_last else sides[1:]
        example = np.random.default_rng(0).standard_normal((3, *(side or 224 for side in sides)), np.float32)
        model = _simplified(_for_any_batch(model, example, file))
        head, features = _last_layer(model, example)
        facts = {"classes": _classes(metadata), "recorded": _ULTRALYTICS if "Ultralytics" in str(metadata) else {}}
        mixes = _CHANNELS[sides[2 if is_channels_last else 0]]
        graphs = {order: _backbone(model, features, mix, shape, is_channels_last) for order, mix in mixes.items()}
        return [graph_source(AS_GRAPH + "onnx", graph, head, variant=order, **facts) for order, graph in graphs.items()]


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (EdgekitError, OSError):
        raise
    except Exception as error:  # protobuf, ONNX and ONNX Runtime each raise their own kinds
        raise EdgekitError(
            f"{file} is damaged, or is no ONNX model that can run here ({first_line(error)})."
        ) from error


def _checked_input(model: onnx.ModelProto, file: Path) -> list[int]:
    """Returns its sides after the batch's. A free one is 0."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    sides = [max(side.dim_value, 0) for side in inputs[0].type.tensor_type.shape.dim[1:]]
    if len(inputs) != 1 or len(sides) != 3 or not {sides[0], sides[2]} & _CHANNELS.keys():
        raise EdgekitError(f"{file} does not take one batch of images, so it is no image classifier.")
    is_quantized = any("Quantize" in node.op_type or "Integer" in node.op_type for node in model.graph.node)
    if is_quantized or inputs[0].type.tensor_type.elem_type != TensorProto.FLOAT:
        raise EdgekitError(f"{file} is quantized, or does not take float32. Name the float32 model that it came from.")
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)  # before 4, constants had to be inputs
    return sides


def _for_any_batch(model: onnx.ModelProto, example: Any, file: Path) -> onnx.ModelProto:
    """Many exporters fix the batch size, in the input and in each reshaping."""
    graph, fixed = model.graph, model.graph.input[0].type.tensor_type.shape.dim[0].dim_value
    expected = run_graph(model.SerializeToString(), example[[0] * max(fixed, 1)])
    if expected[0].size != max(expected[0].shape, default=1):
        raise EdgekitError(f"{file} gives {list(expected.shape)} and not a score for each class. Is it a detector?")
    del graph.output[1:]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    graph.output[0].type.tensor_type.ClearField("shape")
    graph.ClearField("value_info")
    constants = _constants(model)
    for node in graph.node if fixed > 0 else ():
        if node.op_type == "Reshape" and (shape := constants.get(node.input[1])) is not None and shape[0] == fixed:
            node.input[1] = f"{node.output[0]}.shape"
            node.ClearField("attribute")  # without `allowzero`, 0 keeps the input's side
            graph.initializer.append(numpy_helper.from_array(np.array([0, *shape[1:]], np.int64), node.input[1]))
    with suppress(RuntimeError):
        outputs = run_graph(model.SerializeToString(), example)
        if len(outputs) == len(example) and np.allclose(outputs[0], expected[0], 1e-2, 1e-3):
            return model
    raise EdgekitError(f"{file} takes only batches of {fixed}. Export it again with a dynamic batch size.")


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants folded and batch norms fused, in standard operators."""
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _OLDEST_OPSET:
        model, opset = version_converter.convert_version(model, _OLDEST_OPSET), _OLDEST_OPSET
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = (
        onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        4,
    )
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "model.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    model.ClearField("opset_import")
    model.opset_import.append(helper.make_opsetid("", opset))
    return model


def _constants(model: onnx.ModelProto) -> dict[str, Any]:
    nodes = [node for node in model.graph.node if node.op_type == "Constant" and node.attribute[0].name == "value"]
    tensors = {each.name: each for each in model.graph.initializer} | {n.output[0]: n.attribute[0].t for n in nodes}
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def _last_layer(model: onnx.ModelProto, example: Any) -> tuple[SavedHead, str]:
    """It, and the name of its input. If the graph ends in no linear layer, its logits serve as the features."""
    producers, constants = {name: node for node in model.graph.node for name in node.output}, _constants(model)
    node = producers[model.graph.output[0].name]
    while node.op_type in _AFTER_THE_HEAD:
        node = producers[node.input[0]]
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type not in ("Gemm", "MatMul") or settings.get("transA") or not constants.keys() >= set(node.input[1:]):
        return SavedHead.of(torch.eye(run_graph(model.SerializeToString(), example)[0].size)), node.output[0]
    weight, *bias = (torch.tensor(constants[name]) for name in node.input[1:])
    weight = settings.get("alpha", 1) * (weight if settings.get("transB") else weight.T)
    offsets = (settings.get("beta", 1) * bias[0]).flatten().expand(len(weight)) if bias else None
    return SavedHead.of(weight, offsets), node.input[0]


def _backbone(model: onnx.ModelProto, features: str, mix: Any, shape: list[int], is_channels_last: bool) -> bytes:
    """The graph up to `features`, behind a start that takes RGB with the channels first."""
    nodes, needed = [helper.make_node("Flatten", [features], ["edgekit/features"])], {features}
    for node in reversed(model.graph.node):
        if needed & set(node.output):
            nodes, needed = [node, *nodes], needed | set(node.input)
    constants, name = [each for each in model.graph.initializer if each.name in needed], model.graph.input[0].name
    if is_channels_last:
        nodes, name = (
            [helper.make_node("Transpose", ["edgekit/mixed"], [name], perm=[0, 2, 3, 1]), *nodes],
            "edgekit/mixed",
        )
    if not np.array_equal(mix, np.eye(3)):
        constants.append(numpy_helper.from_array(mix.astype(np.float32)[..., None, None], "edgekit/mix"))
        nodes, name = [helper.make_node("Conv", ["edgekit/rgb", "edgekit/mix"], [name]), *nodes], "edgekit/rgb"
    images = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 3, *(side or None for side in shape)])
    output = helper.make_tensor_value_info("edgekit/features", TensorProto.FLOAT, ["batch", None])
    graph = helper.make_graph(nodes, "backbone", [images], [output], constants)
    whole = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return bytes(whole.SerializeToString())


def _classes(metadata: dict[str, str]) -> list[str] | None:
    """Ultralytics writes a Python dict, and others JSON. YAML reads both."""
    for key in metadata.keys() & {"names", "labels", "classes", "class_names"}:
        with suppress(yaml.YAMLError):
            return in_output_order(yaml.load(metadata[key], yaml.BaseLoader))
    return None
