"""`edgekit predict`."""

from pathlib import Path

from edgekit.runtime.predictor import Prediction, stream_predictions
from edgekit.workflows.opening import open_model


def predict(model: str | Path, *photos: str | Path, threads: int = 0) -> list[Prediction]:
    """Labels photos, and all photos below folders, with a run or a bundle. For repeated calls, keep a `Predictor`."""
    return list(stream_predictions(open_model(model), photos, threads))
