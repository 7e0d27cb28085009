"""`edgekit eval`."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.data.folders import UNSPLIT, find_splits, match_classes, read_classes, split_named
from edgekit.progress import log, progress
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.statistics import interval95
from edgekit.workflows.opening import open_model


@dataclass(frozen=True)
class EvalResult:
    top1: float  # percent
    ci95: float  # points
    count: int
    folder: Path
    held_out: bool  # false if the folder may hold photos that the model trained on
    skipped: int  # unreadable files
    per_class: dict[str, float]
    engine: str
    stands_in_for: str | None


def eval(model: str | Path, data: str | Path, *, threads: int = 0) -> EvalResult:
    """Top-1 accuracy of a run or a bundle on `data`'s test/, or else its val/, or else its class folders."""
    splits = find_splits(Path(data))
    split = next(name for name in ("test", "val", "train", UNSPLIT) if name in splits)
    folder, opened = splits[split], open_model(model)
    photos = match_classes(read_classes(folder), opened.classes, str(model))
    predictor = Predictor(opened, threads)
    outcomes: dict[str, list[bool]] = {}
    with progress(f"Evaluating {len(photos)} photos", len(photos)) as show:
        predictions = predictor.stream(photo.path for photo in photos)
        for done, (photo, prediction) in enumerate(zip(photos, predictions, strict=True), 1):
            if prediction.error is None:
                outcomes.setdefault(photo.label, []).append(prediction.label == photo.label)
            else:
                log.warning("Skipping %s: %s", photo.path, prediction.error)
            show(done)
    count = sum(map(len, outcomes.values()))
    if not count:
        raise EdgekitError(f"No photo in {folder} can be read.")
    share = sum(map(sum, outcomes.values())) / count
    return EvalResult(
        top1=round(100 * share, 2),
        ci95=round(interval95(share, count), 2),
        count=count,
        folder=folder,
        held_out=split_named(folder.resolve().name) in ("test", "val"),
        skipped=len(photos) - count,
        per_class={name: round(100 * sum(hits) / len(hits), 2) for name, hits in outcomes.items()},
        engine=predictor.runner.engine,
        stands_in_for=predictor.runner.stands_in_for,
    )
