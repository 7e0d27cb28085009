"""A model's answers for labelled photos."""

from collections.abc import Iterator
from typing import NamedTuple

from edgekit.progress import progress
from edgekit.runtime.arrays import Floats
from edgekit.runtime.inputs.labels import LabelledPhoto
from edgekit.runtime.logs import log
from edgekit.runtime.predictor import Predictor


class Answer(NamedTuple):
    truth: list[int]
    given: list[int]
    is_right: bool
    confidence: float
    unknown: bool
    probabilities: Floats | None  # kept only for a multi-label model


def answers_for(predictor: Predictor, photos: list[LabelledPhoto]) -> Iterator[Answer | None]:
    """None for a photo that cannot be read. The labels must be spelled as the model's classes are."""
    position = {name: label for label, name in enumerate(predictor.classes)}
    with progress(f"Evaluating {len(photos)} photos", len(photos)) as show:
        predictions = predictor.stream([photo.path for photo in photos])
        for done, (photo, answer) in enumerate(zip(photos, predictions, strict=True), 1):
            show(done)
            if answer.label is None:
                log.warning("Skipping %s: %s", photo.path, answer.error)
                yield None
                continue
            given = [answer.label] if answer.labels is None else answer.labels
            yield Answer(
                truth=[position[name] for name in photo.names],
                given=[position[name] for name in given],
                is_right=answer.label in photo.names if photo.names else not given,
                confidence=answer.confidence,
                unknown=answer.unknown,
                probabilities=None if answer.labels is None else answer.probabilities,
            )
