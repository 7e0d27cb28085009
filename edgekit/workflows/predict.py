"""`edgekit predict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.predictor import Prediction, stream_predictions
from edgekit.workflows.opening import is_run, open_model


def predict(
    model: str | Path, *photos: str | Path, threads: int = 0, explain: str | Path | None = None
) -> list[Prediction]:
    """Labels photos, and all photos below folders, with a run or a bundle. For repeated calls, keep a `Predictor`.

    With a run, `explain` is a folder that gets a heat map of each answer.
    """
    return list(stream(model, photos, threads, explain))


def stream(
    model: str | Path, photos: Sequence[str | Path], threads: int, explain: str | Path | None
) -> Iterator[Prediction]:
    opened = open_model(model)
    if explain is None:
        return stream_predictions(opened, photos, threads)
    if not is_run(Path(model)):
        raise EdgekitError(
            f"--explain needs gradients, which a bundle cannot give. Name the run that {model} came from."
        )
    from edgekit.reporting.heat_maps import explained

    return explained(Path(model), stream_predictions(opened, photos, threads), Path(explain))
