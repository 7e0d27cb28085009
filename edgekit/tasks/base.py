"""What a task must supply. Training, runs, export and the report ask it, and never ask which task it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import nn

from edgekit.data.dataset import TrainingData
from edgekit.data.sample import Sample
from edgekit.evaluation.class_figures import ClassFigures
from edgekit.evaluation.metrics import Validation
from edgekit.methods.episodic import Head
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.arrays import Floats, Indices, Outputs, Pixels
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.scoring.decision import DECISIONS, TopClass
from edgekit.runtime.scoring.support import Scorer, Support
from edgekit.runtime.scoring.unknown import UnknownRule
from edgekit.settings.recipe import Recipe
from edgekit.settings.sizes import Size
from edgekit.tasks.evidence import Evidence, ViewSettings
from edgekit.tasks.head_update import HeadUpdate
from edgekit.training.compute import Compute
from edgekit.training.inference import TrainFeatures
from edgekit.training.teacher.outputs import TeacherOutputs


@dataclass(frozen=True)
class Calibration:
    """What is fitted to a trained model, beside its weights."""

    temperature: float
    support: Support
    unknown: UnknownRule
    val_episodes: str | None = None  # such as "5-way 1-shot", where validation is on episodes
    figures: ClassFigures | None = None
    thresholds: dict[str, float] = field(default_factory=dict)
    head_update: HeadUpdate | None = None  # if the validation photos went into the weights after all of this was fitted


@dataclass(frozen=True)
class ValidationAnswers:
    """What a finished run says about the validation photos of its sample."""

    classes: list[str]
    sample: Sample
    paths: list[str]  # empty texts in runs of formats 1 and 2
    outputs: Outputs
    decision: TopClass


class Task(ABC):
    """A model with its outputs, its decision, its metric and the evidence on which an export is judged."""

    name: ClassVar[str]
    has_prototype_classes: ClassVar[bool] = False  # the graph gives only an embedding

    classifier: Classifier
    model: nn.Module  # all that a run stores the weights of
    train_features: TrainFeatures | None = None  # of the finished model, once something has computed them

    @property
    def decision(self) -> TopClass:
        return DECISIONS[self.name]()

    @classmethod
    @abstractmethod
    def untrained(cls, classifier: Classifier, recipe: Recipe) -> Self: ...

    @classmethod
    @abstractmethod
    def restored(cls, source: Source, size: Size, class_count: int, settings: dict[str, Any]) -> Self:
        """Builds the model whose `settings` a run has stored. The caller loads its weights."""

    @classmethod
    def suited(cls, recipe: Recipe) -> Recipe:
        """The recipe without what makes no sense for this task."""
        return recipe

    def settings(self) -> dict[str, Any]:
        return {}

    def use_projection(self, to_teacher: nn.Linear) -> None:  # noqa: B027
        """Distillation offers its projection into the teacher's features, for a task that ships it."""

    @abstractmethod
    def validate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Validation: ...

    @abstractmethod
    def validate_teacher(self, teacher: TeacherOutputs, data: TrainingData, recipe: Recipe) -> Validation: ...

    @abstractmethod
    def calibrate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Calibration:
        """Follows the last call of `validate`."""

    @abstractmethod
    def deployed(self, temperature: float) -> Deployed:
        """The module that becomes the exported graph."""

    def score_graph(self) -> Head | None:
        """A second graph that scores embeddings against prototypes, where no plain distance does."""
        return None

    @abstractmethod
    def evidence(self, sample: Sample, encoder: Runner, scorer: Scorer, views: ViewSettings) -> Evidence:
        """`encoder` runs the float model, and `scorer` holds the run's prototypes."""

    @abstractmethod
    def heat(self, pixels: Pixels, classes: Indices, support: Support) -> Floats:
        """Where each photo speaks for its class, from 0 to 1: [photos, rows, columns]."""

    def diagnose(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        """What the report needs of the teacher and the whole data, which may both be gone later."""
        return {}

    def doubt_labels(self, data: TrainingData, teacher: TeacherOutputs | None, recipe: Recipe) -> dict[str, Any]:
        """As `diagnose`, once the student has trained."""
        return {}

    @abstractmethod
    def analyse(self, answers: ValidationAnswers, scorer: Scorer, diagnostics: dict[str, Any]) -> dict[str, Any]:
        """The report's sections for this task."""
