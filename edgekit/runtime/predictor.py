"""Photos in, labels out."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs, Pixels
from edgekit.runtime.attribution import engine_of
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.bundle.writing import save_enrolled
from edgekit.runtime.engines.base import BATCH_SIZE, EngineOptions
from edgekit.runtime.errors import EdgekitError, PhotoError, explaining_os_errors
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.labels import class_name, folded, tidied
from edgekit.runtime.inputs.photos import Photo, prepare, prepare_many
from edgekit.runtime.logs import log
from edgekit.runtime.model import Model
from edgekit.runtime.scoring.support import Scorer, SupportRunner
from edgekit.runtime.storage.documents import MANIFEST
from edgekit.runtime.storage.staging import claimed
from edgekit.runtime.threads import in_order, usable_cores


@dataclass(frozen=True, eq=False)
class Prediction:
    """The answer for one photo or, with `error` set, why there is none."""

    path: str | None = None
    label: str | None = None
    confidence: float = 0.0
    unknown: bool = False
    error: str | None = None
    probabilities: Floats | None = None  # in the order of `Predictor.classes`
    embedding: Floats | None = None
    margin: float = 0.0  # how far above the threshold for `unknown`
    explanation: str | None = None  # the heat map's file, if one was asked for

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        confidence = round(self.confidence, 6)
        answer = {"path": self.path, "label": self.label, "confidence": confidence, "unknown": self.unknown}
        return {**answer, "explanation": self.explanation} if self.explanation else answer


class Predictor:
    """Loads a bundle once and classifies files, their bytes, Pillow images or uint8 [height, width, 3] arrays.

    Arrays are RGB unless `channel_order` is "bgr", as OpenCV's are. `threads` 0 uses all cores.
    """

    def __init__(self, model: str | Path | Model, threads: int = 0) -> None:
        if threads < 0:
            raise EdgekitError(f"--threads must be 0 or more, not {threads}.")
        self.model = _opened(model)
        self.classes = self.model.classes
        self._options = EngineOptions(threads=threads)
        self.runner = self.model.open_runner(self._options)
        if self.runner.stands_in_for:
            log.warning("Running on %s.", engine_of(self.runner))
        self._scorer = self.runner.scorer if isinstance(self.runner, SupportRunner) else None
        if self._scorer is None and self.model.unknown.familiarity:
            self._scorer = self.model.open_scorer(self._options)

    def predict_one(self, photo: Photo, channel_order: str = "rgb") -> Prediction:
        """The quickest way for a single frame. Raises `PhotoError` if it cannot be read."""
        outputs = self.runner.run(prepare(photo, self.model.preprocessing, channel_order)[None])
        return next(self._predictions([photo], outputs))

    def run(self, pixels: Pixels) -> Outputs:
        """For pixels that are already cropped and resized: uint8 RGB [photos, height, width, 3]."""
        height, width = self.model.preprocessing.shape
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (height, width, 3) or not len(pixels):
            raise PhotoError(
                f"pixels must be uint8 [photos, {height}, {width}, 3], not {pixels.dtype} {list(pixels.shape)}"
            )
        return self.runner.run(pixels)

    def predict(self, photos: Photo | Iterable[Photo], channel_order: str = "rgb") -> list[Prediction]:
        """One prediction for each photo, in order. An unreadable photo gets one with `error` set."""
        return list(self.stream(photos, channel_order))

    def stream(self, photos: Photo | Iterable[Photo], channel_order: str = "rgb") -> Iterator[Prediction]:
        """As `predict`, in constant memory."""
        many = _as_many(photos)
        sources, to_decode = (many, many) if isinstance(many, Sequence) else tee(many)
        decoded = prepare_many(to_decode, self.model.preprocessing, channel_order, self._options.threads)
        pairs = zip(sources, decoded)
        while True:
            batch = list(islice(pairs, BATCH_SIZE))
            if not batch:
                return
            yield from self._answer_batch(batch)

    def enroll(
        self, name: str, photos: Photo | Iterable[Photo], replace: bool = False, channel_order: str = "rgb"
    ) -> None:
        """Learns a class from a few photos, or adds them to one that was enrolled. Nothing is trained.

        `replace` first forgets all other classes. Raises `PhotoError`, and changes nothing, if a photo is unreadable.
        """
        pixels = [prepare(photo, self.model.preprocessing, channel_order) for photo in _as_many(photos)]
        self.enroll_prepared(name, pixels, replace)

    def enroll_prepared(self, name: str, pixels: Sequence[Pixels], replace: bool = False) -> None:
        """As `enroll`, for pixels that are already cropped and resized."""
        name, runner = class_name(name, name), self.runner
        if not isinstance(runner, SupportRunner):
            runner = SupportRunner(runner, self._scorer or self.model.open_scorer(self._options))
        support, classes = (runner.scorer.support.emptied(), []) if replace else (runner.scorer.support, self.classes)
        alike = [known for known in classes if folded(tidied(known)) == folded(tidied(name))]
        name = alike[0] if len(alike) == 1 else name
        position = [*classes, name].index(name)
        if position < support.settings.trained:
            raise EdgekitError(f"The model was trained on '{name}'. Leave that class out, or use --replace.")
        if len(support.prototypes) != len(classes):
            raise EdgekitError("This bundle has no prototypes of its classes. Export its run again, or use --replace.")
        if not len(pixels):
            raise EdgekitError(f"'{name}' needs at least one readable photo.")
        support = support.with_photos(position, runner.encoder.run_all(np.stack(pixels)).embedding)
        self._scorer = Scorer(support, runner.scorer.metric)
        self.runner = SupportRunner(runner.encoder, self._scorer)
        self.classes = [*classes, name][: len(support.counts)]

    @explaining_os_errors()
    def save(self, out: str | Path, force: bool = False) -> None:
        """Writes a bundle with the enrolled classes."""
        with claimed(Path(out), MANIFEST, force):
            self.save_claimed(Path(out))

    def save_claimed(self, out: Path) -> None:
        if not isinstance(self.model, Bundle) or not isinstance(self.runner, SupportRunner):
            raise EdgekitError("Only a bundle with enrolled classes can be saved. Call `enroll` on a bundle first.")
        save_enrolled(self.model, self.runner, self.runner.scorer.support, self.classes, out)

    def _answer_batch(self, batch: list[tuple[Photo, Pixels | PhotoError]]) -> Iterator[Prediction]:
        readable = [(photo, pixels) for photo, pixels in batch if not isinstance(pixels, PhotoError)]
        answers: Iterator[Prediction] = iter(())
        if readable:
            photos, stack = zip(*readable)
            answers = self._predictions(photos, self.runner.run(np.stack(stack)))
        for photo, pixels in batch:
            yield Prediction(_path_of(photo), error=str(pixels)) if isinstance(pixels, PhotoError) else next(answers)

    def _predictions(self, photos: Sequence[Photo], outputs: Outputs) -> Iterator[Prediction]:
        margins = self.model.unknown.margins(outputs, self._scorer).tolist()
        for row, best in enumerate(self.model.decision.decide(outputs.probabilities)):
            yield Prediction(
                path=_path_of(photos[row]),
                label=self.classes[best],
                confidence=float(outputs.probabilities[row, best]),
                unknown=margins[row] < 0,
                probabilities=outputs.probabilities[row],
                embedding=outputs.embedding[row],
                margin=margins[row],
            )


def stream_predictions(model: str | Path | Model, paths: Iterable[str | Path], threads: int) -> Iterator[Prediction]:
    """For files, and all photos below folders."""
    photos, model = expand_photos(paths), _opened(model)
    batches = [photos[start : start + BATCH_SIZE] for start in range(0, len(photos), BATCH_SIZE)]
    # A batch for each core beats all cores on one batch.
    side_by_side = model.serves_threads and 0 < (threads or usable_cores()) <= len(batches)
    predictor = Predictor(model, 1 if side_by_side else threads)
    if side_by_side:
        return chain.from_iterable(in_order(predictor.predict, batches, threads))
    return predictor.stream(photos)


def _opened(model: str | Path | Model) -> Model:
    return Bundle(model) if isinstance(model, (str, Path)) else model


def _as_many(photos: Any) -> Iterable[Photo]:
    is_single = isinstance(photos, (str, bytes, bytearray, memoryview)) or hasattr(photos, "read")
    is_single = is_single or (photos.ndim != 4 if isinstance(photos, np.ndarray) else not isinstance(photos, Iterable))
    many: Iterable[Photo] = [photos] if is_single else photos
    return many


def _path_of(photo: Photo) -> str | None:
    return str(photo) if isinstance(photo, (str, Path)) else None
