"""Making a run from a timm checkpoint that was fine-tuned elsewhere."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from scipy.optimize import linear_sum_assignment
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from edgekit.data.dataset import TrainingData, announce
from edgekit.data.loading import DataRequest, survey_classes, with_preprocessing
from edgekit.data.splits import balanced_sample
from edgekit.evaluation.metrics import Validation
from edgekit.models.backbones import RANDOM, Source, find_source, saved_config
from edgekit.models.classifier import Classifier, Normalise
from edgekit.runs.document import Metrics
from edgekit.runs.saving import save_run
from edgekit.runtime.arrays import Flags, Floats, Indices
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.labels import refuse_several_labels, some_of
from edgekit.runtime.logs import log
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.settings.recipe import load_recipe
from edgekit.tasks.classification.task import Classification
from edgekit.training.compute import Compute
from edgekit.training.inference import apply, model_inputs

_CHECKED_EACH = 6  # training photos of each class, to confirm the class order
_FEWEST_COMPARED, _MOST_COMPARED = 100, 400  # photos on which the ways to read a checkpoint are measured
_COMMON_NORMALISATIONS = [
    (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ((0.5,) * 3, (0.5,) * 3),
    ((0.0,) * 3, (1.0,) * 3),
    ((0.0,) * 3, (1 / 255,) * 3),
]
_TITLES = {"normalisation": "Normalisation", "weights": "Weights", "margin": "Share cut from each edge"}


class _Reading(NamedTuple):
    """One way to use a checkpoint."""

    weights: str
    normalisation: str
    margin: float


def import_checkpoint(
    file: Path, root: Path, out: Path, *, architecture: str | None, size: int | None, label_column: str | None
) -> None:
    config = saved_config(file)
    if architecture is None and "architecture" not in config and not timm.is_model(file.stem):
        raise EdgekitError(f"{file} does not say which model it is for. Add --architecture TIMM_NAME.")
    source = find_source("checkpoint", architecture or str(file), str(file))
    recorded = config.get("pretrained_cfg", {})
    size = size or int(recorded.get("input_size", source.config.input_size)[-1])
    # Whether flips are safe is not known, so the checks do without them.
    changes = {"student.model": source.name, "student.size": size, "augment.flip": False, "data.fit": "crop"}
    recipe = load_recipe(overrides={**changes, "data.label_column": label_column})
    survey = survey_classes(DataRequest(root, recipe.preprocessing, recipe.data, recipe.seed, round(1.15 * size)))
    data, held_out = survey.data, "val" in survey.splits
    refuse_several_labels((photo for _, photo in survey.photos), "an imported model")
    announce(data)
    if not held_out:
        log.warning(
            "%s has no val/ folder, so accuracy is measured on photos that the model may have trained on.", root
        )

    models = {name: _load(source, weights, size, data) for name, weights in _weight_sets(file).items()}
    statistics = _normalisations(source, recorded)
    margins = [_margin(recorded["crop_pct"])] if "crop_pct" in recorded else [_margin(source.config.crop_pct), 0.0]
    orders = _class_orders(data.classes, config.get("label_names"))
    rows = balanced_sample(data.val, data.labels, _MOST_COMPARED)
    rows = np.concatenate([rows, balanced_sample(data.train, data.labels, max(_FEWEST_COMPARED - len(rows), 0))])

    def configured(reading: _Reading) -> Classifier:
        models[reading.weights].normalise = Normalise(*statistics[reading.normalisation])
        return models[reading.weights]

    @cache
    def measure(reading: _Reading) -> Validation:
        logits = _logits(configured(reading), data, rows, reading.margin)
        return Validation.of(_right_in_any_order(TOP_CLASS.decide(logits), data.labels[rows]))

    reading = _best_reading({"normalisation": list(statistics), "weights": list(models), "margin": margins}, measure)
    model, order = configured(reading), _confirmed_order(configured(reading), data, reading.margin, orders, file)
    log.info("Input size: %d px", size)
    model.head.load_state_dict({name: value[order] for name, value in model.head.state_dict().items()})
    data = with_preprocessing(data, replace(data.preprocessing, margin=reading.margin))
    recipe = load_recipe(overrides={**changes, "data.margin": reading.margin, "train.use_validation": False})
    task = Classification(model)
    top1 = task.validate(data, recipe, Compute(torch.device("cpu"))).top1
    save_run(out, task, data, recipe, metrics=Metrics(top1, len(data.val), val_held_out=held_out), diagnostics={})


def _best_reading(options: dict[str, list[Any]], measure: Callable[[_Reading], Validation]) -> _Reading:
    """The first of each option, unless the photos clearly speak for another."""
    best = _Reading(**{field: values[0] for field, values in options.items()})
    # Together, since a wrong choice of one hides the right choice of the other.
    pairs = product(options["weights"], options["normalisation"])
    rival = max((_Reading(*pair, best.margin) for pair in pairs), key=lambda reading: measure(reading).top1)
    best = rival if measure(rival).clearly_beats(measure(best)) else best
    rival = max(
        (best._replace(margin=margin) for margin in options["margin"]), key=lambda reading: measure(reading).top1
    )
    best = rival if measure(rival).clearly_beats(measure(best)) else best
    for field, values in options.items():
        scores = [
            f"{value} scores {measure(best._replace(**{field: value})).top1:.1f}%" for value in dict.fromkeys(values)
        ]
        log.info("%s: %s (%s)", _TITLES[field], getattr(best, field), ", ".join(scores))
    return best


def _right_in_any_order(answers: Indices, labels: Indices) -> Flags:
    """Under the best match of outputs with classes. Otherwise a wrong reading could hide a wrong order."""
    outputs, classes = (np.unique(values, return_inverse=True)[1] for values in (answers, labels))
    counts = np.zeros((len(answers), len(answers)))
    np.add.at(counts, (outputs, classes), 1)
    right: Flags = linear_sum_assignment(counts, maximize=True)[1][outputs] == classes
    return right


def _weight_sets(file: Path) -> dict[str, dict[str, Tensor]]:
    """A training checkpoint may hold a moving average beside the weights. After a short run, that lags far behind."""
    try:
        plain, averaged = (timm.models.load_state_dict(str(file), ema, weights_only=True) for ema in (False, True))
    except Exception as error:  # each file format raises its own kinds
        raise EdgekitError(f"{file} cannot be read as a checkpoint: {first_line(error)}") from error
    is_same = plain.keys() == averaged.keys() and all(
        not isinstance(value, Tensor) or torch.equal(value, averaged[name]) for name, value in plain.items()
    )
    return {"state_dict": plain} if is_same else {"the moving average (EMA)": averaged, "state_dict": plain}


def _normalisations(source: Source, recorded: dict[str, Any]) -> dict[str, tuple[Sequence[float], Sequence[float]]]:
    usual = recorded.get("mean", source.config.mean), recorded.get("std", source.config.std)
    pairs = [usual] if "mean" in recorded else [usual, *_COMMON_NORMALISATIONS]
    return {f"mean {_numbers(mean)} and deviation {_numbers(std)}": (mean, std) for mean, std in pairs}


def _numbers(values: Sequence[float]) -> str:
    return "/".join(dict.fromkeys(f"{value:.3g}" for value in values))


def _margin(crop_share: float) -> float:
    return round(min(max((1 - crop_share) / 2, 0.0), 0.25), 4)


def _logits(model: Classifier, data: TrainingData, rows: Indices, margin: float) -> Floats:
    cropped = replace(data, preprocessing=replace(data.preprocessing, margin=margin))
    cpu = Compute(torch.device("cpu"))
    return apply(lambda images: model(images).logits, partial(model_inputs, cropped, cpu.device), rows, cpu).numpy()


def _load(source: Source, weights: dict[str, Tensor], size: int, data: TrainingData) -> Classifier:
    class_count = len(data.classes)
    options: dict[str, Any] = {"img_size": size} if source.config.fixed_input_size else {}
    whole = timm.create_model(source.name, num_classes=class_count, **options).eval()
    try:
        whole.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300] or first_line(error)
        raise EdgekitError(
            f"{source.weights} is not a {source.name} with the {class_count} classes of {data.root}: {detail}"
        ) from error
    model = Classifier(Source(source.name, RANDOM), size, class_count).eval()
    model.backbone.load_state_dict(whole.state_dict(), strict=False)
    head, images = whole.get_classifier(), torch.rand(2, 3, size, size) * 255
    with torch.no_grad():
        if isinstance(head, torch.nn.Linear | torch.nn.Conv2d) and head.weight.numel() == model.head.weight.numel():
            model.head.weight.copy_(head.weight.flatten(1))
            model.head.bias.copy_(torch.zeros(class_count) if head.bias is None else head.bias)
        if not torch.allclose(model(images).logits, whole(model.normalise(images)), rtol=1e-3, atol=1e-3):
            raise EdgekitError(f"{source.name} does not end in one linear layer, which export needs.")
    return model


def _class_orders(classes: list[str], named: Any) -> list[list[int]]:
    """Each class's output, for each order that the checkpoint may have."""
    # torchvision sorts folder names plainly; timm ignores case, and puts 2 before 10.
    orders = [classes, sorted(classes, key=_natural_key)]
    if isinstance(named, list) and sorted(map(str, named)) == classes:
        orders.insert(0, [str(name) for name in named])
    return [[order.index(name) for name in classes] for order in orders]


def _confirmed_order(
    model: Classifier, data: TrainingData, margin: float, orders: list[list[int]], file: Path
) -> list[int]:
    """A checkpoint rarely records its class order, so the photos have to confirm it."""
    rows = balanced_sample(data.train, data.labels, _CHECKED_EACH * len(data.classes))
    logits, labels = _logits(model, data, rows, margin), torch.from_numpy(data.labels[rows])
    best = max(orders, key=lambda order: TOP_CLASS.is_right(logits[:, order], data.labels[rows]).sum())
    answers = torch.from_numpy(TOP_CLASS.decide(logits[:, best]))
    accuracy = float((answers == labels).float().mean())
    if accuracy < 0.5 or _has_swapped_classes(answers, labels):
        raise EdgekitError(
            f"{file} gets {accuracy:.0%} of its training photos right, and some classes seem to be in another order. "
            'List them as "label_names" in a config.json beside it, and check --architecture and --size.'
        )
    log.info("Order of the outputs: %s", some_of([data.classes[label] for label in np.argsort(best)]))
    return best


def _has_swapped_classes(answers: Tensor, labels: Tensor) -> bool:
    """Whether some classes are never recognised, and take each other's names."""
    missed = [
        label for label in labels.unique() if (labels == label).sum() >= 3 and label not in answers[labels == label]
    ]
    taken_for = {int(label): int(answers[labels == label].mode().values) for label in missed}
    while taken_for.keys() - set(taken_for.values()):  # leaves only the cycles
        taken_for = {label: other for label, other in taken_for.items() if label in taken_for.values()}
    return bool(taken_for)


def _natural_key(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]
