"""Core ML: an ML Program with an image input and class labels, as Vision and Xcode's preview want."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from edgekit.exporting.targets.conversion import Converter
from edgekit.exporting.targets.lifting import Lifted, converting
from edgekit.runtime.arrays import INPUT
from edgekit.runtime.engines.coreml import CLASS_PROBABILITIES, LABEL
from edgekit.runtime.errors import EdgekitError
from edgekit.settings.profile import Precision, Profile

_QUANTIZE_WEIGHTS = "compression::linear_quantize_weights"


class _FromImage(nn.Module):
    """Core ML turns an image into floats from 0 to 255, channels first."""

    def __init__(self, lifted: Lifted) -> None:
        super().__init__()
        self.lifted = lifted

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.lifted(image.permute(0, 2, 3, 1)).values())


def write_coreml(model: onnx.ModelProto, precision: Precision, stem: Path) -> list[Path]:
    package, lifted = stem.with_suffix(".mlpackage"), Lifted(model)
    labels = next((json.loads(entry.value) for entry in model.metadata_props if entry.key == "labels"), None)
    image = lifted.example.permute(0, 3, 1, 2).float().contiguous()
    with converting("Core ML"):
        import coremltools as ct
        from coremltools.optimize import coreml as compression

        program = torch.export.export(_FromImage(lifted).eval(), (image,)).run_decompositions({})
        both = {
            "inputs": [ct.ImageType(INPUT, image.shape, color_layout=ct.colorlayout.RGB)],
            "minimum_deployment_target": ct.target.iOS16,
            "compute_precision": ct.precision.FLOAT32 if precision == "fp32" else ct.precision.FLOAT16,
        }
        outputs = [ct.TensorType(name, dtype=np.float32) for name in lifted.outputs]
        operators = ct.convert(program, outputs=outputs, convert_to="milinternal", **both)
        # In two steps, as coremltools miscounts typed outputs once one of them has become a classifier's two.
        operators.functions["main"].output_types = None
        passes = ct.PassPipeline.EMPTY
        if precision == "int8":  # as a pass, since `linear_quantize_weights` cannot write a classifier back
            config = compression.OptimizationConfig(compression.OpLinearQuantizerConfig(mode="linear_symmetric"))
            passes.append_pass(_QUANTIZE_WEIGHTS)
            passes.set_options(_QUANTIZE_WEIGHTS, {"config": config})
        classifier = labels and ct.ClassifierConfig(labels, LABEL, lifted.outputs[0])
        converted = ct.convert(
            operators, classifier_config=classifier, pass_pipeline=passes, skip_model_load=True, **both
        )
        converted.save(str(package))
    return sorted((path for path in package.rglob("*") if path.is_file()), key=lambda path: path.parent != package)


def _check_structure(file: Path, profile: Profile) -> dict[str, Any]:
    from coremltools import proto, utils

    spec = utils.load_spec(str(file.parent))
    (image,), outputs = spec.description.input, {output.name for output in spec.description.output}
    classifies = (spec.description.predictedFeatureName, spec.description.predictedProbabilitiesName)
    if not (
        spec.WhichOneof("Type") == "mlProgram"
        and image.type.imageType.colorSpace == proto.FeatureTypes_pb2.ImageFeatureType.RGB
        and (outputs == {"embedding"} or (outputs - {"embedding"} == {*classifies} and CLASS_PROBABILITIES in outputs))
    ):
        raise EdgekitError("coremltools wrote a package of another structure than apps expect. Install version 9.")
    return {"structure": True, "measured_by": "Core ML" if sys.platform == "darwin" else "simulation"}


def _check_profile(profile: Profile) -> None:
    if profile.hardware:
        raise EdgekitError(f"The profile '{profile.name}' is not for Core ML, which needs `hardware: []`. Use ios.")


CONVERTER = Converter(
    rounding="nothing",
    write=write_coreml,
    runs_heads=False,
    check_profile=_check_profile,
    inspect=_check_structure,
)
