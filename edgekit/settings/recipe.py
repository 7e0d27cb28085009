"""A recipe: every setting of `distill`. The values and their meaning are in recipes/default.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.photos import Preprocessing
from edgekit.settings.loading import Strict, find_file, merged, read_mapping, shipped, validated

Auto = Literal["auto"]
Side = Annotated[int, Field(ge=32, le=1024)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Name = Annotated[str, Field(min_length=1)]
AttentionName = Literal["none", "pam", "pam-first", "pam-second", "se", "spatial"]
Pool = Literal["auto", "avg", "max"]


def _listed(value: object) -> object:
    """`--set` gives a list as text with commas, and an empty one as None."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value or []


Decay = Literal["linear", "constant"] | Annotated[list[Share], BeforeValidator(_listed)]


class DataSettings(Strict):
    path: Name | None
    unlabeled: Name | None
    find_copies: bool
    val_fraction: Annotated[float, Field(gt=0, lt=1)]
    fit: Literal["crop", "pad"]
    margin: Annotated[float, Field(ge=0, le=0.25)]
    protocol: Literal["rsad", "ffsnet"]


class TeacherSettings(Strict):
    model: Name | None
    weights: Name
    size: Side | Auto
    attention: AttentionName
    pool: Pool
    tune: Literal["last-layers", "whole"]
    tune_epochs: NonNegativeInt
    tune_lr: PositiveFloat
    live: bool | Auto
    dismiss: bool


class StudentSettings(Strict):
    model: Name
    weights: Name
    size: Side
    attention: AttentionName
    pool: Pool
    freeze: bool | Auto


class AugmentSettings(Strict):
    min_crop: PositiveShare
    flip: bool
    colour: Share
    contrast: Share = 0
    cutmix: Share = 0
    rotation: Annotated[float, Field(ge=0, le=180)] = 0


class LossSettings(Strict):
    ce: NonNegativeFloat
    local: NonNegativeFloat
    kd: NonNegativeFloat
    dkd: NonNegativeFloat
    dist: NonNegativeFloat
    sad: NonNegativeFloat
    sad_reduction: Literal["mean", "sum"]
    soft_ce: NonNegativeFloat
    feature: NonNegativeFloat
    patch: NonNegativeFloat
    temperature: PositiveFloat
    label_smoothing: Share

    @property
    def needs_teacher(self) -> bool:
        return bool(self.kd or self.dkd or self.dist or self.sad or self.soft_ce or self.feature or self.patch)


class TrainSettings(Strict):
    epochs: PositiveInt | Auto
    minutes: PositiveFloat | None
    batch_size: Annotated[int, Field(ge=2)]
    lr: PositiveFloat
    head_lr: PositiveFloat
    weight_decay: NonNegativeFloat
    decay: Decay
    start_size: PositiveShare
    device: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    tensorboard: bool


class EpisodeSettings(Strict):
    way: Annotated[int, Field(ge=2)]
    shot: PositiveInt
    queries: PositiveInt
    per_epoch: PositiveInt
    val_count: PositiveInt
    augment_queries: bool


class PretrainSettings(Strict):
    epochs_ratio: NonNegativeFloat
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    nesterov: bool
    decay: Decay


class RsadSettings(Strict):
    head: Literal["rhs", "cross-attention", "none"]
    guidance: Literal["mutual", "one-way", "frozen", "none"]
    alpha: NonNegativeFloat
    peer: Name | None


class MaskSettings(Strict):
    folder: Name | None
    models: Annotated[list[Name], BeforeValidator(_listed)]


class FfsnetSettings(Strict):
    local: bool
    attention: bool
    top_k: PositiveInt


class BudgetSettings(Strict):
    ms: PositiveFloat | None
    target: Name | None
    device: Name | None


class Recipe(Strict):
    description: str
    method: Literal["distill", "fewshot", "protonet", "rsad", "ffsnet"]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    report: bool
    budget: BudgetSettings
    data: DataSettings
    teacher: TeacherSettings
    student: StudentSettings
    augment: AugmentSettings
    losses: LossSettings
    train: TrainSettings
    episodes: EpisodeSettings
    pretrain: PretrainSettings
    rsad: RsadSettings
    masks: MaskSettings
    ffsnet: FfsnetSettings

    @property
    def is_episodic(self) -> bool:
        return self.method not in ("distill", "fewshot")

    @property
    def needs_masks(self) -> bool:
        return self.method == "rsad" and self.rsad.guidance != "none"

    @property
    def needs_teacher(self) -> bool:
        if self.is_episodic:
            return self.needs_masks and not self.masks.folder and not self.masks.models
        return self.losses.needs_teacher

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.student.size, self.data.fit, self.data.margin if self.data.fit == "crop" else 0.0)


def load_recipe(name_or_path: str | Path = "default", overrides: Mapping[str, Any] | None = None) -> Recipe:
    """The default recipe, changed by the named one, changed by `overrides` (dotted keys)."""
    path = find_file("recipe", name_or_path, "recipes")
    values = merged(read_mapping(shipped("recipes")["default"]), read_mapping(path))
    validated(Recipe, values, str(path))
    values = merged(values, overrides or {})
    recipe = validated(Recipe, values, "Settings")
    if recipe.teacher.model is not None and recipe.teacher.model.lower() == "none":
        recipe = validated(Recipe, merged(values, {"teacher.model": None}), "Settings")
    losses, has_teacher = recipe.losses, recipe.teacher.model is not None
    learns_classes = losses.ce or (
        has_teacher and (losses.kd or losses.dkd or losses.dist or losses.sad or losses.soft_ce)
    )
    if recipe.method == "distill" and not learns_classes:
        raise EdgekitError("No loss teaches the student its classes. Set losses.ce above 0.")
    if recipe.method == "fewshot" and not (has_teacher and losses.feature):
        raise EdgekitError(
            "The method fewshot distills an embedding, so it needs a teacher and losses.feature above 0."
        )
    budget = recipe.budget
    if bool(budget.ms) != bool(budget.target) or (budget.device and not budget.ms):
        raise EdgekitError("A budget needs both a time and what runs the model, such as --latency 2ms --target onnx.")
    if budget.ms and recipe.is_episodic:
        raise EdgekitError(f"--latency chooses a pretrained student, which {recipe.method} does not use. Try fewshot.")
    if recipe.data.unlabeled and (recipe.is_episodic or not has_teacher or not losses.needs_teacher):
        raise EdgekitError(
            "--unlabeled needs a teacher to learn from. Use the default or the fewshot recipe, with one."
        )
    if recipe.is_episodic and recipe.train.epochs == "auto":
        raise EdgekitError(
            f"The method {recipe.method} needs a number for train.epochs. Start from --recipe {recipe.method}."
        )
    return recipe
