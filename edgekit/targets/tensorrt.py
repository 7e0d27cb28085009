"""ONNX for TensorRT. An engine belongs to one GPU and version, so it is built on the device."""

from edgekit.runtime.errors import EdgekitError
from edgekit.settings.profile import Profile
from edgekit.targets.base import Target
from edgekit.targets.onnx_runtime import write_onnx


def _check_profile(profile: Profile) -> None:
    if profile.activations != "int8-symmetric" or profile.hardware:
        raise EdgekitError(
            f"The profile '{profile.name}' is not for TensorRT, which needs `activations: int8-symmetric` and "
            "`hardware: []`. Use --profile jetson, or a file with those keys."
        )


TENSORRT = Target(
    "trt",
    "jetson",
    rounds_outputs=False,
    write=write_onnx,
    libraries=("onnx", "onnxruntime"),
    check_profile=_check_profile,
)
