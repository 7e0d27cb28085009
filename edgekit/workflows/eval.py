"""`edgekit eval`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import overload

import numpy as np

from edgekit.data.readers.columns import ColumnChoice
from edgekit.data.readers.layouts import evaluation_part, unused_files
from edgekit.data.unpacking import Data, unpacked
from edgekit.evaluation.class_figures import ClassFigures, class_figures, class_scores
from edgekit.evaluation.statistics import bounds95, calibration_error, interval95
from edgekit.reporting.records import record_measurement
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import match_classes, refuse_several_labels
from edgekit.runtime.logs import log
from edgekit.runtime.predictor import Predictor
from edgekit.workflows.answering import answers_for
from edgekit.workflows.episodic_eval import EpisodesResult, evaluate_episodes
from edgekit.workflows.opening import open_model


@dataclass(frozen=True)
class EvalResult(ClassFigures):
    top1: float  # percent
    ci95: float  # half the width of the 95% interval, in points
    bounds95: tuple[float, float]
    count: int
    ece: float  # the expected calibration error, in points
    unknown: float  # percent flagged
    folder: Path
    held_out: bool  # false if the folder may hold photos that the model trained on
    skipped: int  # unreadable files
    per_class: dict[str, float]  # recall
    per_class_precision: dict[str, float | None]
    engine: str
    stands_in_for: str | None


@overload
def eval(model: str | Path, data: "Data", *, label_column: str | None = None, threads: int = 0) -> EvalResult: ...
@overload
def eval(
    model: str | Path,
    data: "Data",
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
    data: "Data",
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
    root = unpacked(data, label_column).root
    if way is not None or shot is not None:
        way, shot = 5 if way is None else way, 1 if shot is None else shot
        return evaluate_episodes(opened, root, choice, way=way, shot=shot, count=episodes, seed=seed, threads=threads)
    part, held_out = evaluation_part(root, choice)
    folder, photos = part.path, match_classes(part.photos(), opened.classes, str(model))
    for remark in unused_files(folder, [photo.path for photo in photos]):
        log.warning("%s", remark)
    if not opened.decision.is_multilabel:
        refuse_several_labels(photos, str(model))
    predictor = Predictor(opened, threads)
    if not (answers := list(filter(None, answers_for(predictor, photos)))):
        raise EdgekitError(f"No photo in {folder} can be read.")
    truth, given, correct, confidences, flagged, probabilities = zip(*answers, strict=True)
    count, share, scores = len(answers), float(np.mean(correct)), class_scores(opened.classes, truth, given)
    result = EvalResult(
        **vars(
            class_figures(
                opened.classes, truth, given, np.array(probabilities) if opened.decision.is_multilabel else None
            )
        ),
        top1=round(100 * share, 2),
        ci95=round(interval95(share, count), 2),
        bounds95=bounds95(100 * share, count),
        count=count,
        ece=calibration_error(np.array(confidences), np.array(correct)),
        unknown=round(100 * float(np.mean(flagged)), 2),
        folder=folder,
        held_out=held_out,
        skipped=len(photos) - count,
        per_class=dict(sorted((score.name, score.recall) for score in scores)),
        per_class_precision={score.name: score.precision for score in sorted(scores, key=lambda score: score.name)},
        engine=predictor.runner.engine,
        stands_in_for=predictor.runner.stands_in_for,
    )
    if held_out and isinstance(opened, Bundle):
        record_measurement(opened, "eval", asdict(result))
    return result
