"""`predict --explain`: a picture for each answer."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.runtime.photos import prepare
from edgekit.runtime.predictor import Prediction
from edgekit.training.explaining import classifier_heat, few_shot_heat, overlaid
from edgekit.training.runs import Run

_SIDE = 448


def explained(path: Path, predictions: Iterable[Prediction], folder: Path) -> Iterator[Prediction]:
    run = Run(path)
    if run.graph_suffices:
        heat_of = partial(classifier_heat, run.classifier())
    else:
        heat_of = partial(few_shot_heat, run.few_shot_model(), run.support.prototypes)
    for prediction in predictions:
        if prediction.path is None or prediction.label is None:
            yield prediction
            continue
        (heat,) = heat_of(
            prepare(prediction.path, run.preprocessing)[None], np.array([run.classes.index(prediction.label)])
        )
        shown = prepare(prediction.path, replace(run.preprocessing, size=_SIDE))
        file = _new_file(folder, Path(prediction.path).stem)
        Image.fromarray(overlaid(shown, heat)).save(file, quality=90)
        yield replace(prediction, explanation=str(file))


def _new_file(folder: Path, stem: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            file = folder / f"{stem}-heat{f'-{number}' if number > 1 else ''}.jpg"
            file.touch(exist_ok=False)
            break
    return file
