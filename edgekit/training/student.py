"""Training the student."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from time import monotonic

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from edgekit import distributed
from edgekit.data.augment import as_images, cut_mixed, random_views, resized, to_device
from edgekit.data.dataset import TrainingData
from edgekit.data.sample import SUSPECT_SAMPLE, TRAIN_SAMPLE, VAL_SAMPLE
from edgekit.data.splits import balanced_order
from edgekit.evaluation.metrics import Validation
from edgekit.evaluation.probes import left_out_answers
from edgekit.methods.distillation import Distillation
from edgekit.models.backbones import RANDOM
from edgekit.models.classifier import Classifier, placed
from edgekit.models.freezing import freeze_depthwise, freeze_until_stride
from edgekit.models.heads import blend_rows, fit_discriminant
from edgekit.models.norms import recentre
from edgekit.runtime.arrays import Indices, Shape
from edgekit.runtime.inputs.labels import class_spellings
from edgekit.runtime.logs import log
from edgekit.settings.recipe import Recipe, TrainSettings
from edgekit.settings.sizes import scaled
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.inference import (
    Forward,
    Loader,
    TrainFeatures,
    apply,
    batches,
    model_inputs,
    seconds_per_photo,
    whole_photos,
)
from edgekit.training.loop import Epoch, Schedule, adamw, shuffled, train
from edgekit.training.prefetching import PrefetchedImages
from edgekit.training.teacher.outputs import TeacherOutputs
from edgekit.training.timekeeping import closing_seconds

_PHOTOS_FOR_FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 60
_RATE_WITH_BATCH_NORM, _RATE_WITHOUT = 5e-4, 1e-4  # a transformer forgets its pretraining at the higher one
_REPORT_PICTURES_IN_PHOTOS = 50  # what its heat maps and timings cost
_FULL_SIZE_FROM = 0.7  # the share of training after which views have the final size
_UNMIXED_FROM = 0.85  # so that the batch norms end on whole photos
_PHOTOS_FOR_HEADS, _PHOTOS_FOR_PLACES, _PHOTOS_FOR_SCALE, _BATCHES_FOR_NORMS = 4000, 2000, 128, 8


def epoch_count(settings: TrainSettings, photos: int) -> int:
    """With `auto`, few photos get more epochs, so that training still has steps enough."""
    if settings.epochs != "auto":
        return settings.epochs
    fewest = settings.min_epochs
    return max(min(round(fewest * _PHOTOS_FOR_FEWEST_EPOCHS / photos), _MOST_EPOCHS, 5 * fewest), fewest)


def learning_rate(settings: TrainSettings, student: Classifier) -> float:
    if settings.lr != "auto":
        return settings.lr
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in student.modules())
    return _RATE_WITH_BATCH_NORM if has_batch_norm or student.source.weights == RANDOM else _RATE_WITHOUT


def freeze_generic_layers(student: Classifier, recipe: Recipe, device: torch.device) -> None:
    freeze = recipe.student.freeze
    if (device.type == "cpu" and student.source.weights != RANDOM) if freeze == "auto" else freeze:
        freeze_until_stride(student.backbone, student.shape, 4)
        freeze_depthwise(student.backbone)


def view_size(final: int, start_share: float, done: float) -> int:
    """Grows in steps of 32 px, a backbone's stride, and spends the end of training at the final size."""
    steps = min(round(final * (1 - start_share) / 32), max(final - 64, 0) // 32)
    return final - 32 * max(math.ceil(steps * (1 - done / _FULL_SIZE_FROM)), 0)


class StudentTraining:
    """Trains on random views of the photos."""

    _beta2 = 0.999
    final_features: TrainFeatures | None = None  # where training has them anyway

    def __init__(
        self,
        student: Classifier,
        data: TrainingData,
        teacher: TeacherOutputs | None,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self._data, self._teacher, self._recipe, self._device = data, teacher, recipe, device
        self._labels = torch.from_numpy(data.targets)
        self._history = History()
        torch.manual_seed(recipe.seed)
        example = teacher.scores(data.train[:1], device) if teacher else None
        self.method = placed(Distillation(student, recipe.losses, example), device).eval()
        self._student = student
        self._compute = pick_compute(device, recipe.train.precision)
        self._images = PrefetchedImages(lambda rows: np.asarray(data.pixels[rows]), device)
        self._prepare()

    def _prepare(self) -> None:
        recipe, student, on_cuda = self._recipe, self._student, self._device.type == "cuda"
        is_live = on_cuda if recipe.teacher.live == "auto" else recipe.teacher.live
        self._live_teacher = self._teacher.live_teacher().to(self._device) if self._teacher and is_live else None
        freeze_generic_layers(student, recipe, self._device)

    def run(
        self,
        checkpoint: Checkpoint,
        deadline: float | None,
        validate: Callable[[Compute], Validation],
        teacher_validation: Validation | None,
    ) -> History:
        """Trains the student in place. With a deadline, it returns in time for the run to be written."""
        method, settings = self.method, self._recipe.train
        heads = [value for name, value in method.named_parameters() if not name.startswith("student.backbone.")]
        groups = [
            (self._student.backbone.parameters(), learning_rate(settings, self._student)),
            (heads, settings.head_lr),
        ]
        optimizer, history = adamw(groups, settings.weight_decay, self._beta2), self._history
        self._fit_start(deadline)
        started = monotonic()
        start, start_validation = deepcopy(self._student.state_dict()), validate(self._compute)
        if deadline is not None:
            deadline -= self._closing_seconds((monotonic() - started) / len(self._data.val))
        self._ready_for_training()
        if (stored := checkpoint.history()).epochs:
            checkpoint.restore(method, optimizer)
            self._history = history = stored
            log.info("Resuming after epoch %d", history.epochs[-1].number)
        else:
            self._consider_dismissal(Epoch(), start_validation, teacher_validation)
        for epoch in train(
            "Student",
            method,
            batch_losses=self._losses,
            batches=self._batches,
            optimizer=optimizer,
            schedule=Schedule(epoch_count(settings, len(self._rows())), self._recipe.seed, settings.decay, deadline),
            compute=self._compute,
            after=history.epochs[-1] if history.epochs else None,
            prefetch=self._prefetch,
        ):
            validation = validate(self._compute)
            self._consider_dismissal(epoch, validation, teacher_validation)
            history.epochs.append(replace(epoch, val_top1=validation.top1))
            log.info("Epoch %d (%.0f%% done): validation %.1f%%", epoch.number, 100 * epoch.done, validation.top1)
            checkpoint.save(method, optimizer, history)
        final = self._finished(start, start_validation, validate)
        return replace(history, epochs=[*history.epochs[:-1], replace(history.epochs[-1], val_top1=final.top1)])

    def _finished(
        self, start: dict[str, Tensor], start_validation: Validation, validate: Callable[[Compute], Validation]
    ) -> Validation:
        """Gives the student its final weights. The figure is the run's, so it has the precision that `eval` uses."""
        exact = Compute(self._device)
        if self._recipe.own_keys().get("train.refit_head"):
            self._refit_head()
        final = validate(exact)
        # Training nearly always helps, so a few lucky validation photos must not undo it.
        is_behind = self._student.source.weights != RANDOM and start_validation.clearly_beats(final, standard_errors=2)
        if not is_behind or self._start_top1_on_training_photos() < final.top1:
            return final
        log.warning("Training ended below its closed-form start (%.1f%%), so the start is kept.", start_validation.top1)
        self._student.load_state_dict(start)
        self.final_features = None
        return validate(exact)

    def _start_top1_on_training_photos(self) -> float:
        """A second estimate, from many more photos: each is left out of the closed-form fit in turn."""
        features, labels = (part[:_PHOTOS_FOR_HEADS] for part in self._start_sample)
        if labels.ndim == 2:
            return 100
        return Validation.of(left_out_answers(features, labels.numpy()) == labels.numpy()).top1

    def _fit_start(self, deadline: float | None) -> None:
        """Fits the heads to the pretrained features, in closed form."""
        with self._compute.autocast():
            if self._student.source.weights == RANDOM:  # or the heads would fit features that training never shows
                update_bn(self._some_views(), self._student)
            else:
                recentre(self._student, lambda: [self._student.features(views) for views in self._some_views()])
        load = partial(whole_photos, self._data, self._view_size(_FULL_SIZE_FROM / 2), self._device)
        rows, labels, features = self._sample_features(self._student.features, load, deadline)
        self.method.fit_heads(features, labels, self._teacher.features(rows) if self._teacher else None)
        self._recall_head(features)
        self._fit_places()

    def _fit_places(self) -> None:
        if (places := self._student.places) is not None:
            rows, labels = (part[:_PHOTOS_FOR_PLACES] for part in self._known())
            load = partial(model_inputs, self._data, self._device)
            windows = apply(lambda images: places.windows(self._student.extract(images)[1]), load, rows, self._compute)
            places.fit(windows, torch.from_numpy(labels))

    def _recall_head(self, features: Tensor) -> None:
        """An earlier run's head knows more of its classes than a closed-form one does."""
        student, source = self._student, self._student.source
        names = class_spellings(self._data.classes, source.classes or [])
        if len(names) > 1 and not self._data.is_multilabel and (head := source.saved_head(student.shape)):
            ours, theirs = (
                {name: row for row, name in enumerate(own or [])} for own in (self._data.classes, source.classes)
            )
            if len(head.bias) == len(theirs):
                kept = [theirs[name] for name in names.values()]
                blend_rows(
                    student.head,
                    features[:_PHOTOS_FOR_SCALE],
                    [ours[name] for name in names],
                    head.weight[kept],
                    head.bias[kept],
                )

    def _ready_for_training(self) -> None:
        """Called once the start has been measured."""

    def _refit_head(self) -> None:
        self._fit_places()  # afresh, as training leaves it too sure of windows that straddle two things
        teacher = None if self._data.is_multilabel else self._teacher
        if teacher and self._recipe.losses.feature and self._history.teacher_dismissed_after is None:
            load = partial(model_inputs, self._data, self._device)
            features = apply(self._student.features, load, self._known()[0][:_PHOTOS_FOR_SCALE], self._compute)
            labels = torch.from_numpy(teacher.known_labels)
            self.method.add_teacher_prototypes(features, teacher.features(teacher.known_rows), labels)
        elif self._data.fresh is not None and self._teacher is None and not self._data.is_multilabel:
            self._add_closed_form_head()

    def _add_closed_form_head(self) -> None:
        """In a continued run, this second opinion takes the place of the teacher's prototypes."""
        (rows, labels), head = self._known(), self._student.head
        features = apply(self._student.features, partial(model_inputs, self._data, self._device), rows, self._compute)
        weight, bias = (value.detach().cpu().clone() for value in (head.weight, head.bias))
        fit_discriminant(head, features, torch.from_numpy(labels), shrinkage=0.7)
        blend_rows(head, features[:_PHOTOS_FOR_SCALE], list(range(len(bias))), weight, bias)
        self.final_features = TrainFeatures(rows, features)

    def _known(self) -> tuple[Indices, Indices]:
        """Rows with their labels, the teacher's sure guesses included. Any prefix is class-balanced."""
        data, teacher = self._data, self._teacher
        rows, labels = (teacher.known_rows, teacher.known_labels) if teacher else (data.train, data.targets[data.train])
        order = balanced_order(data.labels[rows] if data.is_multilabel else labels, self._recipe.seed)[
            : max(_PHOTOS_FOR_HEADS, 4 * len(data.classes))
        ]
        return rows[order], labels[order]

    def _sample_features(
        self, forward: Forward, load: Loader, deadline: float | None
    ) -> tuple[Indices, Tensor, Tensor]:
        """Rows, labels and features of as many known photos as a fifth of the time allows."""
        (rows, labels), parts = self._known(), []
        stop = math.inf if deadline is None else monotonic() + (deadline - monotonic()) / 5
        for features in batches(forward, load, rows, self._compute):
            parts.append(features)
            is_enough = sum(map(len, parts)) >= 2 * len(self._data.classes)
            if distributed.on_main_process(lambda: monotonic() > stop) and is_enough:
                break
        features = torch.cat(parts)
        self._start_sample = features, torch.from_numpy(labels[: len(features)])
        return rows[: len(features)], self._start_sample[1], features

    def _closing_seconds(self, per_photo: float) -> float:
        """For the last validation, the run's temperature and prototypes, and the report."""
        val, exact = len(self._data.val), Compute(self._device)
        exact_photos = val + (min(val, VAL_SAMPLE) + _REPORT_PICTURES_IN_PHOTOS if self._recipe.report else 0)
        seconds = exact_photos * seconds_per_photo(self._student.features, self._student.shape, exact)
        return seconds + per_photo * (val + self._closing_training_photos()) + closing_seconds(self._recipe)

    def _closing_training_photos(self) -> float:
        data = self._data
        wanted = len(data.train) if data.is_scarce else max(TRAIN_SAMPLE, 4 * len(data.classes))
        wanted = max(wanted, SUSPECT_SAMPLE) if self._recipe.report and not self._teacher else wanted
        return min(len(data.train), _PHOTOS_FOR_SCALE) + min(len(data.train), wanted)

    def _rows(self) -> Indices:
        data, is_taught = self._data, self._history.teacher_dismissed_after is None
        return np.concatenate([data.epoch_rows, data.unlabelled[: None if is_taught else 0]])

    def _batches(self, random: np.random.Generator) -> Indices:
        return shuffled(self._rows(), self._recipe.train.batch_size)(random)

    def _some_views(self) -> Iterator[Tensor]:
        for rows in self._batches(np.random.default_rng(self._recipe.seed))[:_BATCHES_FOR_NORMS]:
            images = as_images(self._data.pixels[rows], self._device)
            yield random_views(images, self._view_size(0), self._recipe.augment).images

    def _view_size(self, done: float) -> Shape:
        start_share = 1 if self._student.source.config.fixed_input_size else self._recipe.train.start_size
        final, side = self._student.shape, view_size(self._student.size, start_share, done)
        return final if side == self._student.size else scaled(final, side, 16)

    def _prefetch(self, rows: Indices) -> None:
        self._images.expect(rows)

    def _losses(self, rows: Indices, done: float) -> dict[str, Tensor]:
        images = self._images(rows)
        size, teacher = self._view_size(done), None
        if self._teacher and self._history.teacher_dismissed_after is None and self._live_teacher:
            # One view for both, drawn large enough for the teacher.
            images = random_views(images, max(size, self._live_teacher.shape), self._recipe.augment).images
            with torch.no_grad():
                teacher = self._live_teacher(images)
            images = resized(images, size, antialias=bool(torch.rand(()) < 0.5))
            windows = torch.eye(2, 3, device=self._device).expand(len(rows), 2, 3)
        else:
            images, windows = random_views(images, size, self._recipe.augment)
            if self._teacher and self._history.teacher_dismissed_after is None:
                teacher = self._teacher.scores(rows, self._device)
        labels = to_device(self._labels[rows], self._device)
        is_mixed = done < _UNMIXED_FROM and torch.rand(()) < self._recipe.augment.cutmix
        images, strip = cut_mixed(images) if is_mixed else (images, None)
        losses: dict[str, Tensor] = self.method(self._student(images), labels, teacher, windows, strip)
        return losses

    def _consider_dismissal(self, epoch: Epoch, ours: Validation, theirs: Validation | None) -> None:
        """A teacher that the student has overtaken is dismissed, or it would drag the student back."""
        may_dismiss = self._recipe.teacher.dismiss and self._history.teacher_dismissed_after is None and epoch.done < 1
        if theirs and may_dismiss and distributed.on_main_process(lambda: ours.clearly_beats(theirs)):
            self._history.teacher_dismissed_after = epoch.number
            log.info("The student is already better than its teacher, and goes on with the labels alone")
