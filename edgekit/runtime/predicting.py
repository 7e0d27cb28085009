"""The `predict` command: photos, folders and videos in, and answers out as they come."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Iterable, Iterator

from edgekit.runtime.engines.base import BATCH_SIZE
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.inputs.files import PHOTO_SUFFIXES, VIDEO_SUFFIXES, expand_photos, suffix_of, walk_files
from edgekit.runtime.inputs.video import Frame, frames, pyav
from edgekit.runtime.logs import log
from edgekit.runtime.model import Model
from edgekit.runtime.prediction import Prediction
from edgekit.runtime.predictor import Predictor, opened_model
from edgekit.runtime.threads import in_order, usable_cores

_FRAMES_IN_A_BATCH = 4  # decoded frames are large, and several batches wait


def stream_predictions(
    model: str | Path | Model,
    paths: Iterable[str | Path],
    threads: int,
    top: int | None = None,
    accelerator: str | None = None,
) -> Iterator[Prediction]:
    """For files, and all photos below folders. With `top`, each answer lists so many classes."""
    if top is not None and top < 1:
        raise EdgekitError(f"--top must be 1 or more, not {top}.")
    files, model = [file for path in paths for file in _files_at(path)], opened_model(model)
    has_video = any(map(_is_video, files)) and bool(pyav())
    # A batch for each core beats all cores on one batch.
    is_long = has_video or (threads or usable_cores()) * BATCH_SIZE <= len(files)
    side_by_side = model.serves_threads and is_long and not accelerator
    predictor, workers = Predictor(model, 1 if side_by_side else threads, accelerator), threads if side_by_side else 1
    parts = (
        _answer_videos(predictor, list(group), workers) if is_video else _answer_photos(predictor, list(group), workers)
        for is_video, group in groupby(files, _is_video)
    )
    answers = chain.from_iterable(parts)
    return (answer.with_top(top, predictor.classes) for answer in answers) if top else answers


def _files_at(path: str | Path) -> list[str]:
    """A folder stands for its photos or, if it has none, for its videos."""
    files = list(walk_files(path)) if Path(path).is_dir() else []
    photos, videos = [file for file in files if suffix_of(file) in PHOTO_SUFFIXES], list(filter(_is_video, files))
    if photos and videos:
        log.warning("%d videos in %s are left out. To label their frames, name them.", len(videos), path)
    return photos or videos or expand_photos([path])


def _is_video(file: str) -> bool:
    return suffix_of(file) in VIDEO_SUFFIXES


def _answer_photos(predictor: Predictor, photos: list[str], workers: int) -> Iterator[Prediction]:
    if workers == 1:
        return predictor.stream(photos)
    batches = [photos[start : start + BATCH_SIZE] for start in range(0, len(photos), BATCH_SIZE)]
    return chain.from_iterable(in_order(predictor.predict, batches, workers))


def _answer_videos(predictor: Predictor, videos: list[str], workers: int) -> Iterator[Prediction]:
    for video in videos:
        yield from chain.from_iterable(
            in_order(partial(_answer_frames, predictor, video), _frame_batches(video), workers)
        )


def _frame_batches(video: str) -> Iterator[list[Frame] | PhotoError]:
    """The frames before a damaged part are still answered."""
    batch: list[Frame] = []
    try:
        for frame in frames(video):
            if len(batch) == _FRAMES_IN_A_BATCH:
                yield batch
                batch = []
            batch.append(frame)
    except PhotoError as error:
        if batch:
            yield batch
        yield error
    else:
        yield batch or PhotoError("it holds no frames")


def _answer_frames(predictor: Predictor, video: str, batch: list[Frame] | PhotoError) -> list[Prediction]:
    if isinstance(batch, PhotoError):
        return [Prediction(video, error=str(batch))]
    answers = predictor.answer_prepared([frame.pixels(predictor.model.preprocessing) for frame in batch])
    return [replace(answer, path=video, frame=frame.number, time=frame.time) for answer, frame in zip(answers, batch)]
