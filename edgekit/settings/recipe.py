"""A recipe: every setting of `distill`. The values and their meaning are in recipes/default.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import EdgekitError, look_up, suggestion
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.storage.documents import RUN_FILE
from edgekit.settings.loading import Strict, find_file, flattened, merged, read_mapping, shipped, validated
from edgekit.settings.methods import METHODS
from edgekit.settings.sizes import LARGEST_SIDE, SMALLEST_SIDE, as_shape, parse_size, side_of

RECIPE_FILE = "recipe.yaml"  # in a run
Auto = Literal["auto"]
Side = Annotated[int, Field(ge=SMALLEST_SIDE, le=LARGEST_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Name = Annotated[str, Field(min_length=1)]
AttentionName = Literal["none", "pam", "pam-first", "pam-second", "se", "spatial"]
Pool = Literal["auto", "avg", "max"]


def _listed(value: object) -> object:
    """`--set` gives a list as text with commas, and an empty one as None."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value or []


def _known_method(name: str) -> str:
    if name not in METHODS:
        raise ValueError(suggestion(name, METHODS).rstrip("."))
    return name


Decay = Literal["linear", "constant"] | Annotated[list[Share], BeforeValidator(_listed)]


class DataSettings(Strict):
    path: Name | None
    unlabeled: Name | None
    file_column: Name | None
    label_column: Name | None
    split_column: Name | None
    group_column: Name | None
    find_copies: bool
    val_fraction: Annotated[float, Field(gt=0, lt=1)]
    fit: Literal["auto", "crop", "pad", "stretch"]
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
    size: Annotated[int | str, BeforeValidator(parse_size)]
    reshape: bool
    attention: AttentionName
    pool: Pool
    freeze: bool | Auto

    @property
    def shape(self) -> Shape:
        return as_shape(self.size)

    @property
    def side(self) -> int:
        return side_of(self.shape)


class AugmentSettings(Strict):
    min_crop: PositiveShare
    flip: bool
    colour: Share
    contrast: Share = 0
    cutmix: Share = 0
    rotation: Annotated[float, Field(ge=0, le=180)] = 0


def _loss(*, needs_teacher: bool, trains_head: bool) -> Any:
    """The weight of the function with the same name in methods/losses.py. The head is the layer that names classes."""
    return Field(0, ge=0, json_schema_extra={"needs_teacher": needs_teacher, "trains_head": trains_head})


class LossSettings(Strict):
    ce: float = _loss(needs_teacher=False, trains_head=True)
    local: float = _loss(needs_teacher=False, trains_head=False)
    kd: float = _loss(needs_teacher=True, trains_head=True)
    dkd: float = _loss(needs_teacher=True, trains_head=True)
    dist: float = _loss(needs_teacher=True, trains_head=True)
    sad: float = _loss(needs_teacher=True, trains_head=True)
    soft_ce: float = _loss(needs_teacher=True, trains_head=True)
    feature: float = _loss(needs_teacher=True, trains_head=False)
    patch: float = _loss(needs_teacher=True, trains_head=False)
    sad_distance: Literal["squared", "l1", "cosine", "logits"]
    sad_reduction: Literal["mean", "sum"]
    temperature: PositiveFloat
    label_smoothing: Share

    def weights(self, **traits: bool) -> dict[str, float]:
        """The losses that are turned on and have these traits, such as `needs_teacher=False`."""
        known = {name: field.json_schema_extra for name, field in type(self).model_fields.items()}
        names = [name for name, own in known.items() if isinstance(own, dict) and traits.items() <= own.items()]
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def weights_without_teacher(self) -> dict[str, float]:
        """The labels take over the weight of every loss through which the teacher trained the head."""
        taken_over = sum(self.weights(needs_teacher=True, trains_head=True).values())
        return self.weights(needs_teacher=False) | ({"ce": self.ce + taken_over} if taken_over else {})


class TrainSettings(Strict):
    epochs: PositiveInt | Auto
    min_epochs: PositiveInt
    minutes: PositiveFloat | None
    batch_size: Annotated[int, Field(ge=2)]
    lr: PositiveFloat | Auto
    head_lr: PositiveFloat
    refit_head: bool
    use_validation: bool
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
    method: Annotated[str, AfterValidator(_known_method)]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    report: bool
    adapt: bool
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
    def task(self) -> str:
        return METHODS[self.method].task

    @property
    def on_episodes(self) -> bool:
        return METHODS[self.method].on_episodes

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        return validated(Recipe, merged(self.model_dump(), changes), "Settings")

    def own_keys(self) -> dict[str, Any]:
        """The values of the keys that its method offers, by dotted name."""
        return {key: value for key, value in flattened(self.model_dump()).items() if METHODS[self.method].offers(key)}

    @property
    def needs_masks(self) -> bool:
        return self.method == "rsad" and self.rsad.guidance != "none"

    @property
    def needs_teacher(self) -> bool:
        if self.on_episodes:
            return self.needs_masks and not self.masks.folder and not self.masks.models
        return bool(self.losses.weights(needs_teacher=True))

    @property
    def preprocessing(self) -> Preprocessing:
        """Before the photos have had their say."""
        fit = "crop" if self.data.fit == "auto" else self.data.fit
        return Preprocessing(1, fit, self.data.margin if fit == "crop" else 0.0).with_shape(self.student.shape)


def load_recipe(name_or_path: str | Path = "default", overrides: Mapping[str, Any] | None = None) -> Recipe:
    """The default recipe, changed by the named one, changed by `overrides` (dotted keys)."""
    path, default = find_file("recipe", name_or_path, "recipes"), shipped("recipes")["default"]
    defaults = merged(read_mapping(default), read_mapping(shipped("recipes/defaults")["few-shot"]))
    own = {} if path == default else merged({}, read_mapping(path))
    if path.name == RECIPE_FILE and path.with_name(RUN_FILE).exists():
        own = _without_unused_keys(own)
    base = own.pop("extends", None)
    values = _laid_over(defaults if base is None else _shipped_recipe(str(base), path).model_dump(), own)
    _refuse_foreign_keys(validated(Recipe, values, str(path)).method, own, str(path))
    values = _laid_over(values, overrides or {})
    if str(validated(Recipe, values, "Settings").teacher.model).lower() == "none":
        values = merged(values, {"teacher.model": None})
    recipe = validated(Recipe, values, "Settings")
    _refuse_contradictions(recipe)
    _refuse_foreign_keys(recipe.method, merged({}, overrides or {}), "Settings")
    return recipe


def _laid_over(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A size that someone gave is exact, and a margin asks for a crop."""
    given = flattened(merged({}, changes))
    implied: dict[str, Any] = {"student.reshape": False} if "student.size" in given else {}
    if values["data"]["fit"] == "auto" and str(given.get("data.margin", 0)).strip("0."):
        implied["data.fit"] = "crop"
    return merged(merged(values, implied), changes)


def _shipped_recipe(name: str, source: Path) -> Recipe:
    if name.lower() not in shipped("recipes"):
        raise EdgekitError(f"{source}: 'extends' cannot be {name!r}. {suggestion(name, shipped('recipes'))}")
    return load_recipe(shipped("recipes")[name.lower()])


def _without_unused_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """Runs of formats 1 and 2 list the keys of every method."""
    method = look_up("method", str(stored.get("method", "distill")), METHODS)
    return merged({}, {key: value for key, value in flattened(stored).items() if method.offers(key)})


def _refuse_foreign_keys(method: str, given: Mapping[str, Any], source: str) -> None:
    for key, value in flattened(given).items():
        if value is not None and not METHODS[method].offers(key):
            owners = ", ".join(name for name, other in METHODS.items() if other.offers(key))
            raise EdgekitError(f"{source}: '{key}' has no effect in the method {method}, only in {owners}. Remove it.")


def _refuse_contradictions(recipe: Recipe) -> None:
    losses, budget, has_teacher = recipe.losses, recipe.budget, recipe.teacher.model is not None
    if recipe.method == "distill" and not (losses.ce or (has_teacher and losses.weights(trains_head=True))):
        raise EdgekitError("No loss teaches the student its classes. Set losses.ce above 0.")
    if recipe.method == "fewshot" and not (has_teacher and losses.feature):
        raise EdgekitError(
            "The method fewshot distills an embedding, so it needs a teacher and losses.feature above 0."
        )
    if bool(budget.ms) != bool(budget.target) or (budget.device and not budget.ms):
        raise EdgekitError("A budget needs both a time and what runs the model, such as --latency 2ms --target onnx.")
    if budget.ms and recipe.on_episodes:
        raise EdgekitError(f"--latency chooses a pretrained student, which {recipe.method} does not use. Try fewshot.")
    if recipe.data.unlabeled and (recipe.on_episodes or not has_teacher or not recipe.needs_teacher):
        raise EdgekitError(
            "--unlabeled needs a teacher to learn from. Use the default or the fewshot recipe, with one."
        )
    if recipe.on_episodes and isinstance(recipe.student.size, str):
        raise EdgekitError(f"The method {recipe.method} takes square photos. Give --size one number.")
    if recipe.on_episodes and recipe.train.epochs == "auto":
        raise EdgekitError(
            f"The method {recipe.method} needs a number for train.epochs. Start from --recipe {recipe.method}."
        )
