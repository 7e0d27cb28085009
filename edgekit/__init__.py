"""Photos in, a small distilled classifier out. Each command is a function here, imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgekit.runtime.errors import EdgekitError, PhotoError, explaining_os_errors
from edgekit.runtime.version import __version__

if TYPE_CHECKING:
    from edgekit.runtime.prediction import Prediction
    from edgekit.runtime.predictor import Predictor
    from edgekit.workflows.bench import bench
    from edgekit.workflows.build import build
    from edgekit.workflows.cache import cache
    from edgekit.workflows.check import check
    from edgekit.workflows.compare import compare
    from edgekit.workflows.demo import demo
    from edgekit.workflows.distill import distill
    from edgekit.workflows.doctor import doctor
    from edgekit.workflows.enroll import enroll
    from edgekit.workflows.eval import eval
    from edgekit.workflows.export import export
    from edgekit.workflows.label import label
    from edgekit.workflows.predict import predict
    from edgekit.workflows.recipes import recipes
    from edgekit.workflows.report import report
    from edgekit.workflows.teach import teach
    from edgekit.workflows.verify import verify

__all__ = [
    "EdgekitError",
    "PhotoError",
    "Prediction",
    "Predictor",
    "__version__",
    "bench",
    "build",
    "cache",
    "check",
    "compare",
    "demo",
    "distill",
    "doctor",
    "enroll",
    "eval",
    "export",
    "label",
    "predict",
    "recipes",
    "report",
    "teach",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'edgekit' has no attribute '{name}'")
    module = f"edgekit.workflows.{name}" if name.islower() else "edgekit.runtime.predictor"
    found = getattr(import_module(module), name)
    globals()[name] = explaining_os_errors()(found) if name.islower() else found
    return globals()[name]
