"""`predict --explain`: a picture for each answer."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.evaluation.pictures import overlaid
from edgekit.runs.reading import Run
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.photos import prepare
from edgekit.runtime.prediction import Prediction
from edgekit.settings.sizes import scaled

_SIDE = 448


def explained(path: Path, predictions: Iterable[Prediction], folder: Path) -> Iterator[Prediction]:
    run = Run(path)
    task = run.task()
    if task.classifier.is_graph:
        raise EdgekitError(f"--explain needs gradients, and {path} holds its model as an ONNX graph, which gives none.")
    for prediction in predictions:
        if prediction.path is None or prediction.label is None or prediction.frame is not None:
            yield prediction
            continue
        pixels, label = prepare(prediction.path, run.preprocessing), run.classes.index(prediction.label)
        (heat,) = task.heat(pixels[None], np.array([label]), run.support)
        shown = prepare(prediction.path, run.preprocessing.with_shape(scaled(run.preprocessing.shape, _SIDE)))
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
