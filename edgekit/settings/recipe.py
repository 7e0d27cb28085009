"""A recipe: every setting of `distill`. The values and their meaning are in recipes/default.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.photos import Preprocessing
from edgekit.settings.loading import Strict, find_file, merged, read_mapping, shipped, validated

Auto = Literal["auto"]
Side = Annotated[int, Field(ge=32, le=1024)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Name = Annotated[str, Field(min_length=1)]


class DataSettings(Strict):
    path: Name | None
    val_fraction: Annotated[float, Field(gt=0, lt=1)]
    fit: Literal["crop", "pad"]
    margin: Annotated[float, Field(ge=0, le=0.25)]


class TeacherSettings(Strict):
    model: Name | None
    weights: Name
    size: Side | Auto
    tune_epochs: NonNegativeInt
    tune_lr: PositiveFloat
    live: bool | Auto


class StudentSettings(Strict):
    model: Name
    weights: Name
    size: Side
    freeze: bool | Auto


class AugmentSettings(Strict):
    min_crop: PositiveShare
    flip: bool
    colour: Share


class LossSettings(Strict):
    ce: NonNegativeFloat
    local: NonNegativeFloat
    kd: NonNegativeFloat
    dkd: NonNegativeFloat
    dist: NonNegativeFloat
    feature: NonNegativeFloat
    patch: NonNegativeFloat
    temperature: PositiveFloat
    label_smoothing: Share

    @property
    def needs_teacher(self) -> bool:
        return bool(self.kd or self.dkd or self.dist or self.feature or self.patch)


class TrainSettings(Strict):
    epochs: PositiveInt | Auto
    minutes: PositiveFloat | None
    batch_size: Annotated[int, Field(ge=2)]
    lr: PositiveFloat
    head_lr: PositiveFloat
    weight_decay: NonNegativeFloat
    start_size: PositiveShare
    device: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["auto", "fp32", "bf16", "fp16"]


class Recipe(Strict):
    description: str
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    data: DataSettings
    teacher: TeacherSettings
    student: StudentSettings
    augment: AugmentSettings
    losses: LossSettings
    train: TrainSettings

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
    losses = recipe.losses
    if not losses.ce and not (recipe.teacher.model and (losses.kd or losses.dkd or losses.dist)):
        raise EdgekitError("No loss teaches the student its classes. Set losses.ce above 0.")
    return recipe
