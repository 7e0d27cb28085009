"""Making a run from a timm checkpoint that was fine-tuned elsewhere."""

import re
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from edgekit.data.augment import as_images, resized
from edgekit.data.dataset import TrainingData, load_training_data
from edgekit.data.readers.layouts import find_splits
from edgekit.data.splits import balanced_sample
from edgekit.models.backbones import RANDOM, Source, find_source, saved_config
from edgekit.models.classifier import Classifier, Normalise
from edgekit.runs.document import Metrics
from edgekit.runs.saving import save_run
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.logs import log
from edgekit.settings.recipe import load_recipe
from edgekit.tasks.classification.task import Classification
from edgekit.training.compute import Compute
from edgekit.training.inference import apply

_CHECKED_EACH = 6  # training photos of each class, to confirm the class order


def import_checkpoint(file: Path, root: Path, architecture: str | None, size: int | None, out: Path) -> None:
    config = saved_config(file)
    if architecture is None and "architecture" not in config and not timm.is_model(file.stem):
        raise EdgekitError(f"{file} does not say which model it is for. Add --architecture TIMM_NAME.")
    source = find_source("checkpoint", architecture or str(file), str(file))
    trained_with = config.get("pretrained_cfg", {})
    size = size or int(trained_with.get("input_size", source.config.input_size)[-1])
    # Whether flips are safe is not known, so the checks do without them.
    changes = {"student.model": source.name, "student.size": size, "augment.flip": False}
    margin = min(max((1 - trained_with.get("crop_pct", source.config.crop_pct)) / 2, 0), 0.25)
    recipe = load_recipe(overrides={**changes, "data.margin": round(margin, 4)})
    data = load_training_data(root, recipe.preprocessing, recipe.preprocessing.source_side, recipe.data, recipe.seed)
    held_out = "val" in find_splits(root)
    if not held_out:
        log.warning(
            "%s has no val/ folder, so accuracy is measured on photos that the model may have trained on.", root
        )

    model = _load(source, size, len(data.classes), root)
    model.normalise = Normalise(
        trained_with.get("mean", source.config.mean), trained_with.get("std", source.config.std)
    )
    rows = _output_rows(model, data, config.get("label_names"), file)
    model.head.load_state_dict({name: value[rows] for name, value in model.head.state_dict().items()})
    task = Classification(model)
    top1 = task.validate(data, recipe, Compute(torch.device("cpu"))).top1
    save_run(out, task, data, recipe, metrics=Metrics(top1, len(data.val), val_held_out=held_out), diagnostics={})


def _load(source: Source, size: int, class_count: int, root: Path) -> Classifier:
    options: dict[str, Any] = {"img_size": size} if source.config.fixed_input_size else {}
    whole = timm.create_model(source.name, num_classes=class_count, **options).eval()
    try:
        timm.models.load_checkpoint(whole, source.weights, weights_only=True)
    except Exception as error:  # each file format raises its own kinds
        detail = " ".join(str(error).split())[:300] or first_line(error)
        raise EdgekitError(
            f"{source.weights} is not a {source.name} with the {class_count} classes of {root}: {detail}"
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


def _output_rows(model: Classifier, data: TrainingData, named: Any, file: Path) -> list[int]:
    """Each class's output. A checkpoint rarely records the order, so the photos have to confirm it."""
    rows = balanced_sample(data.train, data.labels, _CHECKED_EACH * len(data.classes))
    logits = apply(
        lambda images: model(images).logits,
        lambda batch: resized(as_images(data.pixels[batch]), model.size),
        rows,
        Compute(torch.device("cpu")),
    )
    labels = torch.from_numpy(data.labels[rows])
    # torchvision sorts folder names plainly; timm ignores case, and puts 2 before 10.
    orders = [data.classes, sorted(data.classes, key=_natural_key)]
    if isinstance(named, list) and sorted(map(str, named)) == data.classes:
        orders.insert(0, [str(name) for name in named])
    options = [[order.index(name) for name in data.classes] for order in orders]
    best = max(options, key=lambda option: int((logits[:, option].argmax(1) == labels).sum()))
    answers = logits[:, best].argmax(1)
    accuracy = float((answers == labels).float().mean())
    if accuracy < 0.5 or _has_swapped_classes(answers, labels):
        raise EdgekitError(
            f"{file} gets {accuracy:.0%} of its training photos right, and some classes seem to be in another order. "
            'List them as "label_names" in a config.json beside it, and check --architecture and --size.'
        )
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
