"""The few-shot task."""

from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from edgekit.data.dataset import TrainingData
from edgekit.data.sample import Sample
from edgekit.evaluation.grad_cam import grad_cam
from edgekit.evaluation.metrics import Validation
from edgekit.methods import HEADS
from edgekit.methods.episodic import DeployedEncoder, FewShotModel, Head
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.scoring.support import Scorer, Support
from edgekit.runtime.storage.schema import from_json
from edgekit.settings.recipe import Recipe
from edgekit.settings.sizes import Size
from edgekit.tasks.base import Calibration, Task, ValidationAnswers
from edgekit.tasks.evidence import Evidence, ViewSettings
from edgekit.tasks.fewshot.analysis import episode_sections
from edgekit.tasks.fewshot.evidence import EpisodeEvidence, as_episode
from edgekit.tasks.fewshot.metrics import embedding_accuracy, validation_episodes
from edgekit.tasks.fewshot.prototypes import few_shot_support
from edgekit.training.compute import Compute
from edgekit.training.inference import embed
from edgekit.training.teacher.outputs import TeacherOutputs


@dataclass(frozen=True)
class HeadSettings:
    """What a run stores to build the model again."""

    method: str
    options: dict[str, Any]  # the recipe's section for that method
    base_classes: int
    projection: int | None = None  # the width of a last linear layer, if there is one


class FewShot(Task):
    name = "fewshot"
    has_prototype_classes = True
    model: FewShotModel

    def __init__(self, classifier: Classifier, settings: HeadSettings) -> None:
        head = HEADS[settings.method](classifier.map_shape, SimpleNamespace(**settings.options))
        projection = nn.Linear(classifier.head.in_features, settings.projection) if settings.projection else None
        self.classifier, self.model, self._settings = classifier, FewShotModel(classifier, head, projection), settings

    @classmethod
    def untrained(cls, classifier: Classifier, recipe: Recipe) -> Self:
        options = recipe.model_dump().get(recipe.method, {})
        return cls(classifier, HeadSettings(recipe.method, options, classifier.head.out_features))

    @classmethod
    def restored(cls, source: Source, size: Size, class_count: int, settings: dict[str, Any]) -> Self:
        head = from_json(HeadSettings, settings)
        return cls(Classifier(source, size, head.base_classes), head)

    def settings(self) -> dict[str, Any]:
        return asdict(self._settings)

    def use_projection(self, to_teacher: nn.Linear) -> None:
        self.model.projection, self._settings = to_teacher, replace(self._settings, projection=to_teacher.out_features)

    def validate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Validation:
        embeddings = embed(self.model, data.val_pixels, compute)
        return Validation(embedding_accuracy(embeddings, self.model.head, data, recipe.episodes, compute.device))

    def validate_teacher(self, teacher: TeacherOutputs, data: TrainingData, recipe: Recipe) -> Validation:
        features, cpu = teacher.features(data.val).numpy(), torch.device("cpu")
        return Validation(embedding_accuracy(features, self.model.head, data, recipe.episodes, cpu))

    def calibrate(self, data: TrainingData, recipe: Recipe, compute: Compute) -> Calibration:
        support, unknown = few_shot_support(self.model, data, compute)
        episodes = validation_episodes(data, recipe.episodes.shot)
        return Calibration(1 / support.settings.scale, support, unknown, f"{episodes.way}-way {episodes.shot}-shot")

    def deployed(self, temperature: float) -> Deployed:
        return DeployedEncoder(self.model)

    def score_graph(self) -> Head | None:
        return self.model.head if self.model.head.metric == "head" else None

    def evidence(self, sample: Sample, encoder: Runner, scorer: Scorer, views: ViewSettings) -> Evidence:
        queries, episode = as_episode(sample, encoder, scorer)
        return EpisodeEvidence.gathered(queries, episode, self.decision, views)

    def heat(self, pixels: Pixels, classes: Indices, support: Support) -> Floats:
        def scores(unpooled: Tensor) -> Tensor:
            prototypes = torch.from_numpy(support.prototypes).to(unpooled)
            return cast(Tensor, self.model.head(self.model.embed_unpooled(unpooled), prototypes))

        return grad_cam(self.classifier, pixels, classes, scores)

    def analyse(self, answers: ValidationAnswers, scorer: Scorer, diagnostics: dict[str, Any]) -> dict[str, Any]:
        return episode_sections(answers.classes, scorer, answers.outputs.embedding, answers.sample.val_labels)
