"""`edgekit eval --way --shot`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgekit.data.class_splits import disjoint_splits, fixed_splits
from edgekit.data.dataset import report_unreadable
from edgekit.data.episodes import Episodes
from edgekit.data.pixels import decode_cached
from edgekit.data.readers.columns import ColumnChoice
from edgekit.data.readers.layouts import evaluation_part, find_splits
from edgekit.runtime.engines.base import EngineOptions
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import LabelledPhoto, refuse_several_labels
from edgekit.runtime.logs import log
from edgekit.runtime.model import Model

_QUERIES = 15


@dataclass(frozen=True)
class EpisodesResult:
    top1: float  # percent, the mean over episodes
    ci95: float  # points
    count: int  # episodes
    way: int
    shot: int
    queries: int  # of each class in an episode
    classes: int
    photos: int
    held_out: bool  # false if the model saw these classes in training
    skipped: int  # unreadable files
    engine: str
    stands_in_for: str | None


def evaluate_episodes(
    model: Model, root: Path, choice: ColumnChoice, *, way: int, shot: int, count: int, seed: int, threads: int
) -> EpisodesResult:
    if way < 2 or shot < 1 or count < 1 or seed < 0:
        raise EdgekitError("--way must be 2 or more, --shot and --episodes 1 or more, and --seed 0 or more.")
    photos, held_out = _novel_photos(model, root, choice)
    refuse_several_labels(photos, "an episode")
    decoded = decode_cached([photo.path for photo in photos], model.preprocessing)
    report_unreadable(decoded.unreadable)
    readable = np.flatnonzero([photo.path not in decoded.unreadable for photo in photos])
    names, labels = np.unique([photos[row].label for row in readable], return_inverse=True)
    episodes = Episodes.exactly(labels, way, shot, _QUERIES)
    if len(episodes.members) < len(names):
        log.warning("Leaving out %d classes of %d photos or fewer.", len(names) - len(episodes.members), shot)
    encoder, scorer = model.open_encoder(EngineOptions(threads)), model.open_scorer(EngineOptions(threads))
    embeddings = scorer.support.project(encoder.run_all(decoded.pixels).embedding[readable])
    log.info("Scoring %d episodes", count)
    top1, ci95 = episodes.accuracy(embeddings, scorer.metric, count, seed)
    return EpisodesResult(
        top1=top1,
        ci95=ci95,
        count=count,
        way=way,
        shot=shot,
        queries=episodes.queries,
        classes=len(episodes.members),
        photos=sum(map(len, episodes.members)),
        held_out=held_out,
        skipped=len(decoded.unreadable),
        engine=encoder.engine,
        stands_in_for=encoder.stands_in_for,
    )


def _novel_photos(model: Model, root: Path, choice: ColumnChoice) -> tuple[list[LabelledPhoto], bool]:
    """The photos of classes that the model never saw or, if there are none, all of them."""
    splits = fixed_splits(root) or disjoint_splits(find_splits(root, choice))
    if splits is not None and not splits["novel"]:
        raise EdgekitError(f"{root} has no novel/ folder to test on. Add one, or name a folder of classes.")
    photos = splits["novel"] if splits else evaluation_part(root, choice)[0].photos()
    seen = {name.casefold() for name in model.seen_classes}
    unseen = [photo for photo in photos if photo.label.casefold() not in seen]
    return unseen or photos, bool(unseen)
