"""`edgekit eval`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import overload

import numpy as np

from edgekit.data.readers.columns import ColumnChoice
from edgekit.data.readers.layouts import evaluation_part, unused_files
from edgekit.evaluation.statistics import calibration_error, interval95
from edgekit.progress import progress
from edgekit.reporting.records import record_measurement
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import match_classes
from edgekit.runtime.logs import log
from edgekit.runtime.predictor import Predictor
from edgekit.workflows.episodic_eval import EpisodesResult, evaluate_episodes
from edgekit.workflows.opening import open_model


@dataclass(frozen=True)
class EvalResult:
    top1: float  # percent
    ci95: float  # points
    count: int
    ece: float  # the expected calibration error, in points
    unknown: float  # percent flagged
    folder: Path
    held_out: bool  # false if the folder may hold photos that the model trained on
    skipped: int  # unreadable files
    per_class: dict[str, float]
    engine: str
    stands_in_for: str | None


@overload
def eval(model: str | Path, data: str | Path, *, label_column: str | None = None, threads: int = 0) -> EvalResult: ...
@overload
def eval(
    model: str | Path,
    data: str | Path,
    *,
    way: int | None = None,
    shot: int | None = None,
    episodes: int = 600,
    seed: int = 0,
    label_column: str | None = None,
    threads: int = 0,
) -> EvalResult | EpisodesResult: ...
def eval(
    model: str | Path,
    data: str | Path,
    *,
    way: int | None = None,
    shot: int | None = None,
    episodes: int = 600,
    seed: int = 0,
    label_column: str | None = None,
    threads: int = 0,
) -> EvalResult | EpisodesResult:
    """Top-1 accuracy of a run or a bundle on `data`'s test/, or else its val/, or else its class folders.

    With `way` or `shot` (by default 5 and 1), the mean over few-shot episodes of classes that the model never saw.
    """
    opened, choice = open_model(model), ColumnChoice(label=label_column)
    if way is not None or shot is not None:
        way, shot = 5 if way is None else way, 1 if shot is None else shot
        return evaluate_episodes(
            opened, Path(data), choice, way=way, shot=shot, count=episodes, seed=seed, threads=threads
        )
    part, held_out = evaluation_part(Path(data), choice)
    folder, photos = part.path, match_classes(part.photos(), opened.classes, str(model))
    for remark in unused_files(folder, [photo.path for photo in photos]):
        log.warning("%s", remark)
    predictor = Predictor(opened, threads)
    outcomes: dict[str, list[bool]] = {}
    answers = []
    with progress(f"Evaluating {len(photos)} photos", len(photos)) as show:
        predictions = predictor.stream([photo.path for photo in photos])
        for done, (photo, prediction) in enumerate(zip(photos, predictions, strict=True), 1):
            if prediction.error is None:
                outcomes.setdefault(photo.label, []).append(prediction.label == photo.label)
                answers.append((prediction.confidence, prediction.label == photo.label, prediction.unknown))
            else:
                log.warning("Skipping %s: %s", photo.path, prediction.error)
            show(done)
    count = len(answers)
    if not count:
        raise EdgekitError(f"No photo in {folder} can be read.")
    confidences, correct, flagged = np.array(answers).T
    share = float(correct.mean())
    result = EvalResult(
        top1=round(100 * share, 2),
        ci95=round(interval95(share, count), 2),
        count=count,
        ece=calibration_error(confidences, correct),
        unknown=round(100 * float(flagged.mean()), 2),
        folder=folder,
        held_out=held_out,
        skipped=len(photos) - count,
        per_class={name: round(100 * sum(hits) / len(hits), 2) for name, hits in outcomes.items()},
        engine=predictor.runner.engine,
        stands_in_for=predictor.runner.stands_in_for,
    )
    if held_out and isinstance(opened, Bundle):
        record_measurement(opened, "eval", asdict(result))
    return result
