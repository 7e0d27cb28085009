"""`edgekit compare`."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgekit.data.pixels import file_digest
from edgekit.data.readers.columns import ColumnChoice
from edgekit.data.readers.layouts import evaluation_part
from edgekit.data.unpacking import Data, unpacked
from edgekit.evaluation.paired import Paired
from edgekit.runtime.attribution import engine_of
from edgekit.runtime.engines.base import EngineOptions
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR
from edgekit.runtime.inputs.labels import LabelledPhoto, class_spellings, refuse_several_labels
from edgekit.runtime.logs import log
from edgekit.runtime.measure.timing import median_ms
from edgekit.runtime.model import Model
from edgekit.runtime.predictor import Predictor
from edgekit.workflows.answering import answers_for
from edgekit.workflows.opening import open_model

_TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class ClassChange:
    name: str
    count: int  # of its photos
    old: float | None  # recall in percent; None if that model lacks the class
    new: float | None
    regressed: bool


@dataclass(frozen=True)
class Flip:
    path: str
    label: str
    old: str
    new: str
    fixed: bool  # or else broken


@dataclass(frozen=True)
class ModelSummary:
    path: str
    top1: float  # percent, on the classes that both have
    p50_ms: float  # for one photo on one thread
    engine: str


@dataclass(frozen=True)
class CompareResult:
    old: ModelSummary
    new: ModelSummary
    count: int  # photos of the classes that both have
    change: float  # points
    bounds95: tuple[float, float]
    regressed: bool  # overall, or in a class
    per_class: list[ClassChange]  # the largest loss first
    flips: list[Flip]
    added: list[str]  # classes
    removed: list[str]
    folder: Path
    held_out: bool  # false if a model may have trained on these photos


class _Outcome(NamedTuple):
    given: frozenset[str]  # spelled as in the data, where that has the class
    is_right: bool


def compare(
    old: str | Path, new: str | Path, data: "Data", *, label_column: str | None = None, threads: int = 0
) -> CompareResult:
    """Two runs or bundles on the same photos: `data`'s test/, or else its val/, or else those that neither trained on.

    They may have different classes. With several labels a photo, a photo is right if it gets exactly its labels.
    """
    models = open_model(old), open_model(new)
    part, held_out = evaluation_part(unpacked(data, label_column).root, ColumnChoice(label=label_column))
    photos = part.photos() if held_out else _unseen(part.photos(), models)
    if not all(model.decision.is_multilabel for model in models):
        refuse_several_labels(photos, "a model that is compared")
    names = sorted({name for photo in photos for name in photo.names})
    spellings = [class_spellings(names, model.classes) for model in models]
    before, after = (_outcomes(Predictor(m, threads), photos, own) for m, own in zip(models, spellings, strict=True))
    if not (shared := [photo for photo in photos if photo in before and photo in after]):
        raise EdgekitError(f"No readable photo in {part.path} is of a class that both models have. Check DATA.")
    if foreign := [name for name in names if not any(name in own for own in spellings)]:
        log.warning("%d classes of the data are in neither model, such as '%s'.", len(foreign), foreign[0])
    was_right, is_right = (np.array([own[photo].is_right for photo in shared]) for own in (before, after))
    overall, per_class = Paired.of(was_right, is_right), _class_changes(photos, before, after)
    summaries = [
        ModelSummary(str(path), round(100 * float(right.mean()), 2), *timing)
        for path, right, timing in zip((old, new), (was_right, is_right), _timings(models), strict=True)
    ]
    return CompareResult(
        old=summaries[0],
        new=summaries[1],
        count=len(shared),
        change=overall.change,
        bounds95=overall.bounds95,
        regressed=overall.is_regression() or any(change.regressed for change in per_class),
        per_class=per_class,
        flips=[_flip(p, before[p], after[p]) for p in shared if before[p].is_right != after[p].is_right],
        added=_missing_in(*models),
        removed=_missing_in(*reversed(models)),
        folder=part.path,
        held_out=held_out or all(model.learned_photos() for model in models),
    )


def _unseen(photos: list[LabelledPhoto], models: tuple[Model, Model]) -> list[LabelledPhoto]:
    """A run knows which photos it trained on, and a bundle does not."""
    if learned := {digest for model in models for digest in model.learned_photos()}:
        photos = [photo for photo in photos if file_digest(photo.path) not in learned]
    if not photos:
        raise EdgekitError("The runs trained on all of these photos. Name a test/ folder.")
    return photos


def _outcomes(
    predictor: Predictor, photos: list[LabelledPhoto], spellings: dict[str, str]
) -> dict[LabelledPhoto, _Outcome]:
    """For the readable photos of the model's classes. A multi-label model is judged on the labels that it has."""
    is_multilabel, in_data = predictor.decision.is_multilabel, {own: name for name, own in spellings.items()}
    photos = [photo for photo in photos if is_multilabel or photo.names[0] in spellings]
    respelled = [LabelledPhoto.with_labels(p.path, filter(None, map(spellings.get, p.names)), ()) for p in photos]
    return {
        photo: _Outcome(
            frozenset(in_data.get(name, name) for name in map(predictor.classes.__getitem__, answer.given)),
            set(answer.given) == set(answer.truth),
        )
        for photo, answer in zip(photos, answers_for(predictor, respelled), strict=True)
        if answer
    }


def _class_changes(photos: list[LabelledPhoto], *outcomes: dict[LabelledPhoto, _Outcome]) -> list[ClassChange]:
    members: dict[str, list[LabelledPhoto]] = defaultdict(list)
    for photo in (photo for photo in photos if any(photo in own for own in outcomes)):
        for name in photo.names:
            members[name].append(photo)
    changes = []
    for name, own in members.items():
        found = [np.array([name in each[photo].given for photo in own if photo in each], bool) for each in outcomes]
        recalls = [round(100 * float(hits.mean()), 2) if len(hits) else None for hits in found]
        regressed = len(found[0]) == len(found[1]) and Paired.of(*found).is_regression(len(members))
        changes.append(ClassChange(name, len(own), recalls[0], recalls[1], regressed))
    return sorted(changes, key=lambda c: (c.new - c.old if c.new is not None and c.old is not None else 101, c.name))


def _flip(photo: LabelledPhoto, old: _Outcome, new: _Outcome) -> Flip:
    before, after = (LABEL_SEPARATOR.join(sorted(outcome.given)) for outcome in (old, new))
    return Flip(photo.path, photo.label, before, after, new.is_right)


def _missing_in(model: Model, other: Model) -> list[str]:
    known = class_spellings(other.classes, model.classes)
    return [name for name in other.classes if name not in known]


def _timings(models: tuple[Model, Model]) -> list[tuple[float, str]]:
    runners = [model.open_runner(EngineOptions(threads=1)) for model in models]
    pixels = [np.full((1, *model.preprocessing.shape, 3), 128, np.uint8) for model in models]
    times = median_ms(
        [partial(runner.execute, own) for runner, own in zip(runners, pixels, strict=True)], _TIMED_SECONDS
    )
    return list(zip(times, map(engine_of, runners), strict=True))
