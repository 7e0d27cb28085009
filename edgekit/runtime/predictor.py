"""Photos in, labels out."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any, Iterable, Iterator, Protocol

import numpy as np
from PIL import Image

from .arrays import Floats, Outputs, Pixels
from .bundle import Bundle
from .errors import EdgekitError, PhotoError
from .files import expand_photos
from .notes import log
from .photos import Photo, Preprocessing, prepare, prepare_many
from .runners import Runner
from .runners.base import BATCH_SIZE
from .text import engine_of


class Model(Protocol):
    """What a `Predictor` needs: a bundle or, where torch is installed, a run."""

    classes: list[str]
    preprocessing: Preprocessing
    unknown_below: float

    def open_runner(self, threads: int = 0) -> Runner: ...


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

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        confidence = round(self.confidence, 6)
        return {"path": self.path, "label": self.label, "confidence": confidence, "unknown": self.unknown}


class Predictor:
    """Loads a bundle once and classifies files, Pillow images or uint8 [height, width, 3] arrays.

    Arrays are RGB unless `channel_order` is "bgr", as OpenCV's are. `threads` 0 uses all cores.
    """

    def __init__(self, model: str | Path | Model, threads: int = 0) -> None:
        if threads < 0:
            raise EdgekitError(f"--threads must be 0 or more, not {threads}.")
        self.model: Model = Bundle(model) if isinstance(model, (str, Path)) else model
        self.classes = self.model.classes
        self.runner = self.model.open_runner(threads)
        self._threads = threads

    def predict_one(self, photo: Photo, channel_order: str = "rgb") -> Prediction:
        """The quickest way for a single frame. Raises `PhotoError` if it cannot be read."""
        outputs = self.runner.run(prepare(photo, self.model.preprocessing, channel_order)[None])
        return self._answer(photo, outputs.probabilities[0], outputs.embedding[0])

    def run(self, pixels: Pixels) -> Outputs:
        """For pixels that are already cropped and resized: uint8 RGB [photos, size, size, 3]."""
        size = self.model.preprocessing.size
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (size, size, 3) or not len(pixels):
            raise PhotoError(
                f"pixels must be uint8 [photos, {size}, {size}, 3], not {pixels.dtype} {list(pixels.shape)}"
            )
        return self.runner.run(pixels)

    def predict(self, photos: Photo | Iterable[Photo], channel_order: str = "rgb") -> list[Prediction]:
        """One prediction for each photo, in order. An unreadable photo gets one with `error` set."""
        return list(self.stream(photos, channel_order))

    def stream(self, photos: Photo | Iterable[Photo], channel_order: str = "rgb") -> Iterator[Prediction]:
        """As `predict`, in constant memory."""
        sources, to_decode = tee(_as_many(photos))
        decoded = prepare_many(to_decode, self.model.preprocessing, channel_order, self._threads)
        pairs = zip(sources, decoded)
        while True:
            batch = list(islice(pairs, BATCH_SIZE))
            if not batch:
                return
            yield from self._answer_batch(batch)

    def _answer_batch(self, batch: list[tuple[Photo, Pixels | PhotoError]]) -> Iterator[Prediction]:
        readable = [pixels for _, pixels in batch if not isinstance(pixels, PhotoError)]
        rows = zip(*self.runner.run(np.stack(readable))) if readable else iter(())
        for photo, pixels in batch:
            if isinstance(pixels, PhotoError):
                yield Prediction(_path_of(photo), error=str(pixels))
            else:
                yield self._answer(photo, *next(rows))

    def _answer(self, photo: Photo, probabilities: Floats, embedding: Floats) -> Prediction:
        best = int(probabilities.argmax())
        confidence = float(probabilities[best])
        unknown = confidence < self.model.unknown_below
        return Prediction(_path_of(photo), self.classes[best], confidence, unknown, None, probabilities, embedding)


def stream_predictions(model: str | Path | Model, paths: Iterable[str | Path], threads: int) -> Iterator[Prediction]:
    """For files, and all photos below folders."""
    photos = expand_photos(paths)
    predictor = Predictor(model, threads)
    if predictor.runner.stands_in_for:
        log.warning("Running on %s", engine_of(predictor.runner))
    return predictor.stream(photos)


def _as_many(photos: Any) -> Iterable[Photo]:
    single_array = isinstance(photos, np.ndarray) and photos.ndim != 4
    many: Iterable[Photo] = [photos] if single_array or isinstance(photos, (str, Path, Image.Image)) else photos
    return many


def _path_of(photo: Photo) -> str | None:
    return str(photo) if isinstance(photo, (str, Path)) else None
