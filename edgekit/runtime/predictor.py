"""Photos in, labels out."""

from __future__ import annotations

from importlib import import_module
from itertools import islice, tee
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from edgekit.runtime.arrays import Outputs, Pixels
from edgekit.runtime.attribution import engine_of
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.bundle.writing import save_enrolled
from edgekit.runtime.engines.base import BATCH_SIZE, EngineOptions
from edgekit.runtime.errors import EdgekitError, PhotoError, explaining_os_errors
from edgekit.runtime.inputs.labels import class_name, spelled_alike
from edgekit.runtime.inputs.photos import Photo, prepare, prepare_many
from edgekit.runtime.logs import log
from edgekit.runtime.model import Model
from edgekit.runtime.prediction import Prediction
from edgekit.runtime.scoring.collisions import MAX_LOSS, Outlook, settled
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.support import Scorer, Support, SupportRunner
from edgekit.runtime.storage.documents import MANIFEST, is_run
from edgekit.runtime.storage.staging import claimed


class Predictor:
    """Loads a model once and classifies files, their bytes, Pillow images or uint8 [height, width, 3] arrays.

    The model is a bundle or, where torch is installed, a run.
    Arrays are RGB unless `channel_order` is "bgr", as OpenCV's are. `threads` 0 uses all cores.
    `accelerator` names one of OpenVINO's devices or ONNX Runtime's providers, such as "GPU", "NPU" or "CUDA".
    """

    def __init__(self, model: str | Path | Model, threads: int = 0, accelerator: str | None = None) -> None:
        if threads < 0:
            raise EdgekitError(f"--threads must be 0 or more, not {threads}.")
        self.model = opened_model(model)
        self.classes, self.decision = self.model.classes, self.model.decision
        self._options = EngineOptions(threads=threads, accelerator=accelerator)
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
        return list(self._in_batches(_as_many(photos), channel_order))

    def stream(self, photos: Photo | Iterable[Photo], channel_order: str = "rgb") -> Iterator[Prediction]:
        """As `predict`, in constant memory. A live source has each frame answered before it is asked for the next."""
        many = _as_many(photos)
        if isinstance(many, (Sequence, np.ndarray)):
            return self._in_batches(many, channel_order)
        return (self._answer_alone(photo, channel_order) for photo in many)

    def _answer_alone(self, photo: Photo, channel_order: str) -> Prediction:
        try:
            return self.predict_one(photo, channel_order)
        except PhotoError as error:
            return Prediction(_path_of(photo), error=str(error))

    def _in_batches(self, many: Iterable[Photo], channel_order: str) -> Iterator[Prediction]:
        sources, to_decode = (many, many) if isinstance(many, Sequence) else tee(many)
        decoded = prepare_many(to_decode, self.model.preprocessing, channel_order, self._options.threads)
        pairs = zip(sources, decoded)
        while True:
            batch = list(islice(pairs, BATCH_SIZE))
            if not batch:
                return
            yield from self._answer_batch(batch)

    def enroll(
        self,
        name: str,
        photos: Photo | Iterable[Photo],
        replace: bool = False,
        channel_order: str = "rgb",
        max_loss: float = MAX_LOSS,
    ) -> Outlook:
        """Learns a class from a few photos, or adds them to one that was enrolled. Nothing is trained.

        `replace` first forgets all other classes. The trained ones are expected to lose `max_loss` points at most.
        Raises `PhotoError` if a photo is unreadable, and `EdgekitError` if the class collides with a trained one.
        Nothing has changed then.
        """
        pixels = [prepare(photo, self.model.preprocessing, channel_order) for photo in _as_many(photos)]
        return self.enroll_prepared([(name, pixels)], replace, max_loss)

    def enroll_prepared(
        self, examples: Iterable[tuple[str, Sequence[Pixels]]], replace: bool, max_loss: float
    ) -> Outlook:
        """As `enroll`, for several classes whose pixels are already cropped and resized."""
        if self.decision.is_multilabel:
            raise EdgekitError("A multi-label model cannot enroll classes. Add them to its table, and distill again.")
        runner, shown = self.runner, {}
        if not isinstance(runner, SupportRunner):
            runner = SupportRunner(runner, self._scorer or self.model.open_scorer(self._options))
        support, classes = (runner.scorer.support.emptied(), []) if replace else (runner.scorer.support, self.classes)
        for spelled, pixels in examples:
            name = _enrollable(spelled, classes, support)
            if not len(pixels):
                raise EdgekitError(f"'{name}' needs at least one readable photo.")
            shown[name] = runner.encoder.run_all(np.stack(pixels))
            support = support.with_photos([*classes, name].index(name), shown[name].embedding)
            classes = [*classes, name][: len(support.counts)]
        support, outlook = settled(support, classes, shown, max_loss)
        self._scorer = Scorer(support, runner.scorer.metric)
        self.runner, self.classes = SupportRunner(runner.encoder, self._scorer), classes
        self.decision = TOP_CLASS if replace else self.decision
        return outlook

    @explaining_os_errors()
    def save(self, out: str | Path, force: bool = False) -> None:
        """Writes a bundle with the enrolled classes."""
        with claimed(Path(out), MANIFEST, force):
            self.save_claimed(Path(out))

    def save_claimed(self, out: Path) -> None:
        if not isinstance(self.model, Bundle) or not isinstance(self.runner, SupportRunner):
            raise EdgekitError("Only a bundle with enrolled classes can be saved. Call `enroll` on a bundle first.")
        save_enrolled(self.model, self.runner, self.runner.scorer.support, self.classes, out)

    def answer_prepared(self, pixels: Sequence[Pixels]) -> list[Prediction]:
        """As `predict`, for one batch that is already cropped and resized."""
        return list(self._predictions(pixels, self.runner.run(np.stack(pixels))))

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
        answers = self.decision.answers(outputs.probabilities) if self.decision.is_multilabel else None
        for row, best in enumerate(self.decision.decide(outputs.probabilities)):
            yield Prediction(
                path=_path_of(photos[row]),
                label=self.classes[best],
                confidence=float(outputs.probabilities[row, best]),
                unknown=margins[row] < 0,
                probabilities=outputs.probabilities[row],
                embedding=outputs.embedding[row],
                margin=margins[row],
                labels=None if answers is None else [self.classes[label] for label in answers[row]],
            )


def opened_model(model: str | Path | Model) -> Model:
    if isinstance(model, Model):
        return model
    if not is_run(Path(model)):
        return Bundle(model)
    try:
        run: Model = import_module("edgekit.runs.reading").Run(model)  # by name, as a device has no such module
    except ImportError as error:
        raise EdgekitError(f"{model} is a run, which needs edgekit and torch. Name a bundle of it.") from error
    return run


def _enrollable(spelled: str, classes: list[str], support: Support) -> str:
    """The name, spelled as the class that already has it."""
    name = class_name(spelled, spelled)
    alike = spelled_alike(name, classes)
    name = alike[0] if len(alike) == 1 else name
    if name in classes[: support.settings.trained]:
        raise EdgekitError(f"The model was trained on '{name}'. Leave that class out, or use --replace.")
    if len(support.prototypes) != len(classes):
        raise EdgekitError("This bundle has no prototypes of its classes. Export its run again, or use --replace.")
    return name


def _as_many(photos: Any) -> Iterable[Photo]:
    is_single = isinstance(photos, (str, bytes, bytearray, memoryview)) or hasattr(photos, "read")
    is_single = is_single or (photos.ndim != 4 if isinstance(photos, np.ndarray) else not isinstance(photos, Iterable))
    many: Iterable[Photo] = [photos] if is_single else photos
    return many


def _path_of(photo: Photo) -> str | None:
    return str(photo) if isinstance(photo, (str, Path)) else None
