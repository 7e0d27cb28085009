"""Runs bundles. Needs only Python 3.8, NumPy, Pillow and the bundle's engine."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# The engines read these when they are first imported, and would otherwise report usage to their vendors.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from edgekit.runtime.prediction import Prediction
    from edgekit.runtime.predictor import Predictor

__all__ = ["Prediction", "Predictor"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `edgekit --help` does not wait for NumPy.
    if name in __all__:
        return getattr(import_module(".predictor", __name__), name)
    raise AttributeError(name)
