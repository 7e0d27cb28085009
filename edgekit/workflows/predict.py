"""`edgekit predict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgekit.runtime.answer_table import tabulated
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.predicting import stream_predictions
from edgekit.runtime.prediction import Prediction
from edgekit.runtime.storage.documents import is_run
from edgekit.workflows.opening import open_model


def predict(
    model: str | Path,
    *photos: str | Path,
    threads: int = 0,
    accelerator: str | None = None,
    explain: str | Path | None = None,
    top: int | None = None,
    csv: str | Path | None = None,
    force: bool = False,
) -> list[Prediction]:
    """Labels photos, all photos below folders, and the frames of videos. For repeated calls, keep a `Predictor`.

    With a run, `explain` is a folder that gets a heat map of each answer. `top` adds so many of the likeliest classes
    to each answer. `csv` is a table to write, which only `force` replaces.
    """
    return list(
        stream(model, photos, threads=threads, accelerator=accelerator, explain=explain, top=top, csv=csv, force=force)
    )


def stream(
    model: str | Path,
    photos: Sequence[str | Path],
    *,
    threads: int,
    accelerator: str | None,
    explain: str | Path | None,
    top: int | None,
    csv: str | Path | None,
    force: bool,
) -> Iterator[Prediction]:
    opened = open_model(model)
    if explain is not None and not is_run(Path(model)):
        raise EdgekitError(
            f"--explain needs gradients, which a bundle cannot give. Name the run that {model} came from."
        )
    answers = stream_predictions(opened, photos, threads, top, accelerator)
    if explain is not None:
        from edgekit.reporting.heat_maps import explained

        answers = explained(Path(model), answers, Path(explain))
    return answers if csv is None else tabulated(answers, Path(csv), force)
