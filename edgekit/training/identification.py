"""Finding from the photos how a model that was trained elsewhere must be fed, and which class each output is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from edgekit.data.dataset import TrainingData
from edgekit.data.pixels import decode_cached
from edgekit.data.splits import balanced_sample
from edgekit.evaluation.metrics import Validation
from edgekit.models.backbones import SavedHead, Source
from edgekit.models.classifier import Classifier, Normalise
from edgekit.progress import progress
from edgekit.runtime.arrays import Floats, Indices, Shape
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import class_spellings, some_of
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.logs import log
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.training.compute import Compute
from edgekit.training.inference import embed

Statistics = tuple[Sequence[float], Sequence[float]]  # the mean and the deviation of values from 0 to 1
_CHECKED_EACH = 6  # training photos of each class, to confirm the class order
_FEWEST_COMPARED, _MOST_COMPARED = 100, 400  # photos on which the ways to read a model are measured
_SCREENED, _FINALISTS = 32, 3  # all ways see so many photos first, and the best go on
_COMMON_NORMALISATIONS: list[Statistics] = [
    (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ((0.5,) * 3, (0.5,) * 3),
    ((0.0,) * 3, (1.0,) * 3),
    ((0.0,) * 3, (1 / 255,) * 3),
    ((0.485, 0.458, 0.408), (1 / 255,) * 3),  # Caffe's, which Keras keeps for ResNet and VGG
]
_TITLES = "Weights", "Normalisation", "The model sees"


class OtherClasses(EdgekitError):
    """The model's outputs are not the data's classes."""


class Identified(NamedTuple):
    classifier: Classifier  # with its outputs in the order of the data's classes
    preprocessing: Preprocessing


class _Reading(NamedTuple):
    """One way to use a model."""

    weights: str
    normalisation: str
    framing: str


@dataclass(frozen=True)
class _Score(Validation):
    loss: float = 0.0

    @property
    def rank(self) -> tuple[float, float]:
        return -self.top1, self.loss


def identify(sources: list[Source], data: TrainingData, shape: Shape, title: str, *, may_have_more: bool) -> Identified:
    """`sources` are the ways to read one model. With `may_have_more`, it may name other classes beside the data's."""
    first = sources[0]
    named = _named_outputs(first, len(_saved_head(first, shape, data, title).bias), data, title, may_have_more)
    models = _distinct_models(sources, shape, data, title)
    statistics, framings = _normalisations(first), _framings(first, data.preprocessing.with_shape(shape))
    rows = balanced_sample(data.val, data.labels, _MOST_COMPARED)
    rows = np.concatenate([rows, balanced_sample(data.train, data.labels, max(_FEWEST_COMPARED - len(rows), 0))])
    # Several photos of a few classes, since any answer can be matched with a class of one photo.
    screened = balanced_sample(data.train[data.labels[data.train] < _SCREENED // 4], data.labels, _SCREENED)

    def configured(reading: _Reading) -> Classifier:
        models[reading.weights].normalise = Normalise(*statistics[reading.normalisation])
        return models[reading.weights]

    def logits(reading: _Reading, some: Indices) -> Floats:
        model = configured(reading)
        pixels = decode_cached([data.files[row] for row in some], framings[reading.framing]).pixels
        return embed(lambda images: model(images).logits, pixels, Compute(torch.device("cpu")))[:, named or slice(None)]

    @cache
    def measure(reading: _Reading, is_screening: bool = False) -> _Score:
        some = screened if is_screening else rows
        return _score_in_any_order(logits(reading, some), data.labels[some])

    reading = _best_reading(
        [list(models), list(statistics), list(framings)], measure, has_default=first.tensors is not None
    )
    for title_of_choice, choice in zip(_TITLES, reading, strict=True):
        log.info("%s: %s", title_of_choice, choice)
    log.info("Read so, it gets %.1f%% of a sample right", measure(reading).top1)
    checked = balanced_sample(data.train, data.labels, _CHECKED_EACH * len(data.classes))
    order = _confirmed_order(logits(reading, checked), data.labels[checked], data.classes, bool(named), title)
    model, outputs = configured(reading), [named[output] for output in order] if named else order
    log.info("Order of the outputs: %s", some_of([data.classes[label] for label in np.argsort(outputs)]))
    model.set_head(model.head.weight[outputs], model.head.bias[outputs])
    return Identified(model, framings[reading.framing])


def _saved_head(source: Source, shape: Shape, data: TrainingData, title: str) -> SavedHead:
    if (head := source.saved_head(shape)) is None:
        raise OtherClasses(
            f"{title} is not a {source.name} that ends in one linear layer. "
            "Export the model to ONNX and name that file or, from Python, pass the module itself."
        )
    if len(head.bias) == 1 and len(data.classes) == 2:  # one sigmoid output is the second class against the first
        return SavedHead(*(torch.cat([torch.zeros_like(part), part]) for part in head))
    return head


def _named_outputs(source: Source, count: int, data: TrainingData, title: str, may_have_more: bool) -> list[int]:
    """The output of each class, if the model names them all."""
    names = source.classes if len(set(source.classes or [])) == count else None
    outputs = {name: output for output, name in enumerate(names or [])}
    named = [outputs[name] for name in class_spellings(data.classes, list(outputs)).values()]
    if count == len(data.classes) or (may_have_more and len(named) == len(data.classes)):
        return named if len(named) == len(data.classes) else []
    raise OtherClasses(f"{title} has {count} outputs, and {data.root} has {len(data.classes)} classes.")


def _distinct_models(sources: list[Source], shape: Shape, data: TrainingData, title: str) -> dict[str, Classifier]:
    """Architectures with the same tensors often compute the same too."""
    models: dict[str, Classifier] = {}
    seen: list[torch.Tensor] = []
    images = torch.rand(1, 3, *shape, generator=torch.Generator().manual_seed(0))
    for source in sources:
        head, model = _saved_head(source, shape, data, title), Classifier(source, shape, 1).eval()
        if head.weight.shape[1] != model.head.in_features:
            raise OtherClasses(f"The last layer of {title} does not take the features of a {source.name}.")
        model.set_head(*head)
        with torch.no_grad():
            output = model.head(model.backbone(images))
        if not any(torch.allclose(output, other, 1e-4, 1e-5) for other in seen):
            is_told_apart = len({each.name for each in sources}) == 1 and source.variant
            models[source.variant if is_told_apart else f"{source.name} {source.variant}".strip()] = model
            seen.append(output)
    return models


def _normalisations(source: Source) -> dict[str, Statistics]:
    usual = source.config.mean, source.config.std
    pairs = [usual] if "mean" in source.recorded else [usual, *_COMMON_NORMALISATIONS]
    return {f"mean {_numbers(mean)} and deviation {_numbers(std)}": (mean, std) for mean, std in pairs}


def _numbers(values: Sequence[float]) -> str:
    return "/".join(dict.fromkeys(f"{value:.3g}" for value in values))


def _framings(source: Source, base: Preprocessing) -> dict[str, Preprocessing]:
    margin = round(min(max((1 - source.config.crop_pct) / 2, 0.0), 0.25), 4)
    usual = {f"the centre less {margin:.0%} at each edge": replace(base, fit="crop", margin=margin)} if margin else {}
    others = {"the centre": replace(base, fit="crop", margin=0.0), "all": replace(base, fit="stretch", margin=0.0)}
    return dict(list((usual | others).items())[: 1 if "crop_pct" in source.recorded else None])


def _best_reading(options: list[list[str]], measure: Callable[..., _Score], *, has_default: bool) -> _Reading:
    """The best on the photos. If the model `has_default`, the first of each option stays unless it is clearly worse."""
    best = _Reading(*(values[0] for values in options))

    def winner(rivals: list[_Reading]) -> _Reading:
        rival = min(rivals, key=lambda reading: measure(reading).rank)
        return rival if not has_default or measure(rival).clearly_beats(measure(best)) else best

    with progress("Trying how the model must be fed", 1):
        if has_default and measure(best).top1 == 100:  # nothing can beat that
            return best
        # Together, since a wrong choice of one hides the right choice of the other.
        pairs = [_Reading(*pair, best.framing) for pair in product(options[0], options[1])]
        best = winner([best, *sorted(pairs, key=lambda reading: measure(reading, True).rank)[:_FINALISTS]])
        best = winner([best._replace(framing=framing) for framing in options[2]])
    return best


def _best_match(logits: Floats, labels: Indices) -> Indices:
    """An output for each class, so that the most photos are right. Probabilities settle ties."""
    votes = np.zeros((labels.max() + 1, logits.shape[1]))
    np.add.at(votes, (labels, TOP_CLASS.decide(logits)), 1)
    np.add.at(votes, labels, np.exp(log_softmax(logits, 1)) / len(labels))
    outputs: Indices = linear_sum_assignment(votes, maximize=True)[1]
    return outputs


def _score_in_any_order(logits: Floats, labels: Indices) -> _Score:
    """Under the best match of outputs with classes. Otherwise a wrong reading could hide a wrong order."""
    wanted = _best_match(logits, labels)[labels]
    right = TOP_CLASS.is_right(logits, wanted)
    return _Score(Validation.of(right).top1, right, -float(log_softmax(logits, 1)[range(len(wanted)), wanted].mean()))


def _confirmed_order(logits: Floats, labels: Indices, classes: list[str], is_named: bool, title: str) -> list[int]:
    """Each class's output. A named or usual order stands unless the photos contradict it."""
    # torchvision sorts folder names plainly; timm ignores case, and puts 2 before 10.
    usual = [classes] if is_named else [classes, sorted(classes, key=_natural_key)]
    orders = [[order.index(name) for name in classes] for order in usual]
    order = max(orders, key=lambda order: TOP_CLASS.is_right(logits[:, order], labels).sum())
    answers = TOP_CLASS.decide(logits[:, order])
    if (accuracy := (answers == labels).mean()) > 0.5 and not _has_swapped_classes(answers, labels):
        return order
    order = list(map(int, _best_match(logits, labels)))
    recalls = np.bincount(labels, TOP_CLASS.is_right(logits[:, order], labels)) / np.bincount(labels)
    # One class that it misses is placed by elimination. Two could be each other.
    if not is_named and (recalls <= 0.5).sum() < min(2, len(classes) - 1) and np.bincount(labels).min() >= 3:
        log.warning("The outputs are in no usual order, so the photos have decided which class each one is.")
        return order
    raise OtherClasses(
        f"{title} gets {accuracy:.0%} of the training photos right, and they do not confirm which class each output "
        "is. Check --classes, --size, --mean and --std."
    )


def _has_swapped_classes(answers: Indices, labels: Indices) -> bool:
    """Whether some classes are never recognised, and take each other's names."""
    missed = [label for label in np.flatnonzero(np.bincount(labels) >= 3) if label not in answers[labels == label]]
    taken_for = {int(label): int(np.bincount(answers[labels == label]).argmax()) for label in missed}
    while taken_for.keys() - set(taken_for.values()):  # leaves only the cycles
        taken_for = {label: other for label, other in taken_for.items() if label in taken_for.values()}
    return bool(taken_for)


def _natural_key(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]
