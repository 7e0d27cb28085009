"""Which teacher to use, and how much of it fits into a time budget."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import timm
import torch

from edgekit.data.cache import fingerprint
from edgekit.data.dataset import TrainingData
from edgekit.models.backbones import PRETRAINED, RANDOM, BuiltSource, Source
from edgekit.models.classifier import Classifier
from edgekit.models.sources import find_sources
from edgekit.models.teacher import TOKEN_SHARE, Teacher
from edgekit.models.vit import TUNED_SHARE
from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.storage.documents import is_run
from edgekit.settings.recipe import AugmentSettings, Recipe
from edgekit.settings.sizes import scaled, side_of
from edgekit.training.identification import OtherClasses, identify

_SMALL_VIT_SIZE = 154


@dataclass(frozen=True)
class TrainedModel:
    """An earlier run's student, or another model that knows its classes, as a teacher."""

    name: str
    weights_key: str
    shape: Shape
    classes: list[str]  # those that its head names
    load: Callable[[], Classifier]


@dataclass(frozen=True)
class TeacherPlan:
    origin: Source | TrainedModel
    size: int
    tune_epochs: int
    tune_lr: float
    seed: int
    views: AugmentSettings | None = None  # with these, every layer is tuned, on augmented views
    proportions: Shape = (1, 1)  # the student's
    readings: tuple[Source, ...] = ()  # all the ways to read the origin

    @property
    def shape(self) -> Shape:
        if isinstance(self.origin, TrainedModel):
            return self.origin.shape
        if self.origin.fixed_shape:
            return self.origin.fixed_shape
        step = self.origin.shape_step(self.size)
        return scaled(self.proportions, self.size, step) if step else (self.size, self.size)

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def is_pretrained(self) -> bool:
        return isinstance(self.origin, TrainedModel) or self.origin.weights != RANDOM

    @property
    def weights_key(self) -> str:
        if isinstance(self.origin, TrainedModel):
            return self.origin.weights_key
        return features_key(self.origin, self.shape, self.seed)

    @property
    def key(self) -> str:
        views = self.views and self.views.model_dump()
        return fingerprint(self.weights_key, self.tune_epochs, self.tune_lr, TUNED_SHARE, self.seed, views)

    def knows(self, classes: list[str]) -> bool:
        """An earlier run that has all these classes teaches as it is."""
        return isinstance(self.origin, TrainedModel) and set(classes) <= set(self.origin.classes)

    def build(self, classes: list[str]) -> Teacher:
        return Teacher(self.classifier(classes), tunes_whole=self.views is not None)

    def classifier(self, classes: list[str]) -> Classifier:
        torch.manual_seed(self.seed)
        if isinstance(self.origin, Source):
            return Classifier(self.origin, self.shape, len(classes))
        classifier = self.origin.load()
        if self.knows(classes):
            rows = [self.origin.classes.index(name) for name in classes]
            classifier.set_head(classifier.head.weight[rows], classifier.head.bias[rows])
        else:
            classifier.head = torch.nn.Linear(classifier.head.in_features, len(classes))
        return classifier

    def cheaper(self) -> Iterator["TeacherPlan"]:
        """This plan, then ever cheaper ones."""
        yield self
        if isinstance(self.origin, TrainedModel | BuiltSource):
            yield replace(self, tune_epochs=0)
            return
        for scale, tune_epochs in ((0.8, self.tune_epochs), (0.8, 0), (0.6, 0)):
            yield replace(self, size=_usable_size(self.origin, self.size * scale), tune_epochs=tune_epochs)

    def passes(self, teacher: Teacher) -> float:
        """The work on one photo, in forward passes of the whole model."""
        if not self.tune_epochs:
            return 1
        # The tail is a third of the model, and a training step costs three forward passes of what it trains.
        return (
            1 + TOKEN_SHARE * (1 / 3 + self.tune_epochs)
            if teacher.trunk
            else 2 + (3 if self.views else 2) * self.tune_epochs
        )


def features_key(source: Source, shape: Shape, seed: int) -> str:
    """Stands for what an untrained model computes."""
    identity = {PRETRAINED: timm.__version__, RANDOM: str(seed)}.get(source.weights_key, source.weights_key)
    return fingerprint(source.name, identity, shape, source.attention, source.pool, *source.recorded.items())


def plan_teacher(recipe: Recipe, device: torch.device, open_run: Callable[[str], TrainedModel]) -> TeacherPlan | None:
    settings = recipe.teacher
    if settings.model is None or not recipe.needs_teacher:
        return None
    tuning = settings.tune_epochs, settings.tune_lr, recipe.seed, recipe.augment if settings.tune == "whole" else None
    if is_run(Path(settings.model)):
        run = open_run(settings.model)
        return TeacherPlan(run, side_of(run.shape), *tuning)
    readings = find_sources("teacher", settings.model, settings.weights, settings.attention, settings.pool)
    source = readings[0]
    if source.fixed_shape:
        size = side_of(source.fixed_shape)
    elif settings.size != "auto":
        size = settings.size
    elif device.type == "cpu" and source.patch_size:
        # A ViT keeps most of its accuracy on few patches, and on a CPU its pass is half the job.
        size = _usable_size(source, max(_SMALL_VIT_SIZE, recipe.student.side * 2 / 3))
    else:
        size = _usable_size(source, min(source.config.input_size[-1], max(224, recipe.student.side)))
    student = recipe.student
    is_twin = (settings.model, settings.weights, settings.attention) == (
        student.model,
        student.weights,
        student.attention,
    )
    if is_twin and recipe.method == "fewshot" and source.weights != RANDOM:
        if recipe.data.unlabeled:
            raise EdgekitError(
                "This student is its own teacher and does not train, so --unlabeled cannot help. "
                "Leave it out, or use --recipe fewshot-fast."
            )
        return None
    if is_twin and size <= student.side and recipe.adapt and recipe.method == "distill" and not recipe.data.unlabeled:
        log.info("The teacher would be the student itself at no higher resolution, so the student trains alone.")
        return None
    return TeacherPlan(source, size, *tuning, readings=tuple(readings))


def with_own_head(plan: TeacherPlan, data: TrainingData, recipe: Recipe) -> TeacherPlan:
    """A model whose last layer already has the data's classes teaches as it is."""
    source = plan.origin
    if not isinstance(source, Source) or not (source.head or isinstance(source, BuiltSource)):
        return plan
    if data.is_multilabel or data.val_classes or (source.attention, source.pool) != ("none", "auto"):
        return plan
    shape = source.own_shape if recipe.teacher.size == "auto" else plan.shape
    try:
        model, _ = identify(list(plan.readings), data, shape, "The teacher", may_have_more=True)
    except OtherClasses:
        log.info("The teacher's last layer does not have these classes, so it learns them")
        return plan
    log.info("The teacher already has these classes, so it is not trained again")
    layers = [value.tolist() for value in (model.normalise.mean, model.normalise.scale, model.head.bias)]
    key = fingerprint(features_key(model.source, shape, plan.seed), layers, model.head.weight[:, 0].tolist())
    trained = TrainedModel(model.source.name, key, shape, data.classes, lambda: deepcopy(model))
    return replace(plan, origin=trained, size=side_of(shape))


def _usable_size(source: Source, wanted: float) -> int:
    step = source.patch_size or 32
    return max(round(wanted / step), 2) * step
