"""Trying pretrained students on the user's photos and machine, in seconds."""

from time import monotonic

import numpy as np
import torch

from edgekit.data.augment import as_images, resized
from edgekit.data.levels import learn_levels
from edgekit.data.loading import label_indices
from edgekit.data.splits import balanced_sample
from edgekit.evaluation.metrics import Validation
from edgekit.evaluation.probes import left_out_answers
from edgekit.models.classifier import Classifier, placed
from edgekit.runs.reading import find_student
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.inputs.labels import LabelledPhoto
from edgekit.runtime.inputs.photos import Preprocessing, prepare_many
from edgekit.runtime.logs import log
from edgekit.settings.recipe import Recipe
from edgekit.settings.sizes import as_shape
from edgekit.training.compute import pick_compute, pick_device
from edgekit.training.inference import infer, seconds_per_photo
from edgekit.training.transformer import tunes_last_blocks
from edgekit.workflows.budgets.students import Student

_PROBED_PHOTOS, _PROBED_CLASSES = 160, 20
# The least work that trains a student well, in forward passes over the photos: a ViT's tokens, heads and one epoch
# of its last blocks, or a CNN's start and three epochs.
_PASSES_FOR_LAST_BLOCKS, _PASSES_FOR_ALL = 2.0, 10
_VALIDATION_PASSES = 7
_DECODED_IN_SECONDS = 0.002  # a photo


class Trials:
    def __init__(self, recipe: Recipe, photos: list[LabelledPhoto]) -> None:
        self._recipe, self._photos = recipe, photos
        self._compute = pick_compute(pick_device(recipe.train.device), recipe.train.precision)
        self._costs: dict[str, tuple[float, float]] = {}

    def trains_by(self, student: Student, deadline: float) -> bool:
        if student.model not in self._costs:
            model = self._built(student)
            passes = _PASSES_FOR_LAST_BLOCKS if tunes_last_blocks(model, self._recipe) else _PASSES_FOR_ALL
            seconds = seconds_per_photo(model.features, as_shape(student.size), self._compute)
            self._costs[student.model] = passes, seconds / student.side**2
        (passes, seconds_per_pixel), count = self._costs[student.model], len(self._photos)
        closing = _VALIDATION_PASSES * self._recipe.data.val_fraction * count
        seconds = (passes * count + closing) * seconds_per_pixel * student.side**2 + _DECODED_IN_SECONDS * count
        return monotonic() + seconds < deadline

    def better_of(self, favourite: Student, rival: Student) -> Student:
        """The favourite, unless a linear probe on the rival's features is clearly better."""
        labels = label_indices(self._photos, sorted({photo.label for photo in self._photos}))
        classes = np.random.default_rng(0).permutation(labels.max() + 1)[:_PROBED_CLASSES]
        rows = balanced_sample(np.flatnonzero(np.isin(labels, classes)), labels, _PROBED_PHOTOS)
        paths, shape = (
            [self._photos[row].path for row in rows],
            as_shape(max(favourite, rival, key=lambda student: student.side).size),
        )
        decoded = list(prepare_many(paths, Preprocessing(1, "stretch", levels=learn_levels(paths)).with_shape(shape)))
        readable = [position for position, pixels in enumerate(decoded) if not isinstance(pixels, PhotoError)]
        if len(readable) < 2:
            return favourite
        images = as_images(np.array([decoded[position] for position in readable]), self._compute.device)
        truth = labels[rows[readable]]

        def probe(student: Student) -> Validation:
            model = self._built(student)
            parts = [
                infer(model.features, resized(batch, as_shape(student.size)), self._compute)[0]
                for batch in images.split(16)
            ]
            result = Validation.of(left_out_answers(torch.cat(parts), truth) == truth)
            log.info("A probe on %s at %s px: %.1f%% of %d photos", *student, result.top1, len(truth))
            return result

        return rival if probe(rival).clearly_beats(probe(favourite), standard_errors=2) else favourite

    def _built(self, student: Student) -> Classifier:
        settings = self._recipe.student
        source = find_student(student.model, settings.weights, settings.attention, settings.pool)
        return placed(Classifier(source, as_shape(student.size), 1), self._compute.device).eval()
