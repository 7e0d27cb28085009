"""Writing a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch
import yaml
from torch import nn

from edgekit.data.dataset import TrainingData
from edgekit.methods import FewShotModel
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.documents import RUN_FILE, hash_files, write_json
from edgekit.runtime.staging import staged
from edgekit.runtime.support import Scorer, Support
from edgekit.runtime.unknown import UnknownRule
from edgekit.settings.recipe import Recipe
from edgekit.training.compute import Compute
from edgekit.training.fewshot_metrics import validation_episodes
from edgekit.training.metrics import fit_temperature, top1, validation_logits
from edgekit.training.open_set import fit_unknown
from edgekit.training.prototypes import few_shot_support
from edgekit.training.runs import RUN_FORMAT, SAMPLE, SPLIT, WEIGHTS, Sample, TorchRunner, library_versions

_NOTICE = """\
This folder is an edgekit run. It contains photos: photos.safetensors holds the pixels of a sample of the
training and validation photos, and split.json names them all. Share a bundle (`edgekit export`), not this.
"""


def save_run(out: Path, student: Classifier, data: TrainingData, recipe: Recipe, metrics: dict[str, Any]) -> None:
    """Fits the temperature and the rule for `unknown` on the validation photos, and writes the run."""
    logits = validation_logits(student, data, _compute_of(student))
    labels = torch.from_numpy(data.labels[data.val])
    temperature = fit_temperature(logits, labels)
    runner = TorchRunner(Deployed(student, temperature), _compute_of(student).device)
    support, val = Sample.of(data, recipe.seed).support(runner, recipe.preprocessing)
    unknown = fit_unknown(val, Scorer(support))
    metrics = {**metrics, "val_top1": top1(logits, labels)}
    with _writing(out, student, student.source, data, recipe, support, unknown, metrics) as document:
        document["temperature"] = temperature


def save_few_shot_run(
    out: Path, model: FewShotModel, data: TrainingData, recipe: Recipe, metrics: dict[str, Any]
) -> None:
    """`metrics` must hold `val_top1`."""
    support, unknown = few_shot_support(model, data, recipe.preprocessing, _compute_of(model))
    episodes = validation_episodes(data, recipe.episodes.shot)
    metrics = {**metrics, "val_episodes": f"{episodes.way}-way {episodes.shot}-shot"}
    with _writing(out, model, model.classifier.source, data, recipe, support, unknown, metrics) as document:
        document["temperature"] = 1 / support.scale
        document["few_shot"] = {
            "method": recipe.method,
            "options": recipe.model_dump().get(recipe.method, {}),
            "base_classes": len(data.classes),
            "projection": model.projection and model.projection.out_features,
        }


def _compute_of(model: nn.Module) -> Compute:
    return Compute(next(model.parameters()).device)


@contextmanager
def _writing(
    out: Path,
    model: nn.Module,
    source: Source,
    data: TrainingData,
    recipe: Recipe,
    support: Support,
    unknown: UnknownRule,
    metrics: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """Yields the document, for what each kind of run adds."""
    with staged(out, RUN_FILE) as folder:
        weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
        (folder / SAMPLE).write_bytes(safetensors.numpy.save(vars(Sample.of(data, recipe.seed))))
        (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe.model_dump(), sort_keys=False), "utf-8")
        (folder / "NOTICE.txt").write_text(_NOTICE, "utf-8")
        split = {"train": [data.paths[row] for row in data.train], "val": [data.paths[row] for row in data.val]}
        write_json(folder / SPLIT, {**split, "unreadable": list(data.unreadable)})
        document = {
            "format": RUN_FORMAT,
            "architecture": source.name,
            "attention": source.attention,
            "pool": source.pool,
            "classes": data.classes + data.val_classes,
            "preprocessing": asdict(recipe.preprocessing),
            "flip": recipe.augment.flip,
            "support": support.save(folder),
            "unknown": asdict(unknown),
            "metrics": {**metrics, "val_count": len(data.val)},
            "versions": library_versions("torch", "timm"),
        }
        yield document
        write_json(folder / RUN_FILE, {**document, "files": hash_files(folder)})
