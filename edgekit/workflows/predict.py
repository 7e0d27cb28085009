"""`edgekit predict`."""

from collections.abc import Iterator
from pathlib import Path

from edgekit.progress import log
from edgekit.runtime.files import expand_photos
from edgekit.runtime.predictor import Prediction, Predictor
from edgekit.workflows.opening import open_model


def predict(model: str | Path, *photos: str | Path, threads: int = 0) -> list[Prediction]:
    """Labels photos, and all photos below folders, with a run or a bundle. For repeated calls, keep a `Predictor`."""
    return list(stream_predictions(model, *photos, threads=threads))


def stream_predictions(model: str | Path, *photos: str | Path, threads: int = 0) -> Iterator[Prediction]:
    paths = expand_photos(photos)
    predictor = Predictor(open_model(model), threads)
    if predictor.runner.stands_in_for:
        log.warning("Running on %s", predictor.runner.description)
    return predictor.stream(paths)
