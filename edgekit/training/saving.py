"""Writing a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch
import yaml
from torch import nn

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_sample
from edgekit.methods.episodic import FewShotModel
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.documents import RUN_FILE, hash_files, write_json
from edgekit.runtime.photos import prepared
from edgekit.runtime.staging import staged
from edgekit.runtime.support import Scorer, Support
from edgekit.runtime.unknown import UnknownRule
from edgekit.settings.recipe import Recipe
from edgekit.training.checkpoints import RESUME_FOLDER
from edgekit.training.compute import Compute
from edgekit.training.fewshot_metrics import embed, validation_episodes
from edgekit.training.inference import apply
from edgekit.training.metrics import fit_temperature, top1
from edgekit.training.open_set import fit_unknown
from edgekit.training.prototypes import classifier_support, few_shot_support
from edgekit.training.runs import FINDINGS, RUN_FORMAT, SAMPLE, SPLIT, TRAIN_SAMPLE, WEIGHTS, Sample, library_versions

# What a time budget must leave, beside running the model: for writing and leaving Python, and for the report's plots.
CLOSING_SECONDS, REPORT_SECONDS = 1.0, 3.0
_NOTICE = """\
This folder is an edgekit run. It contains photos: photos.safetensors holds the pixels of a sample of the
training and validation photos, the report shows some, and split.json names them all.
Share a bundle (`edgekit export`), not this.
"""


@dataclass(frozen=True)
class Destination:
    folder: Path
    findings: dict[str, Any] = field(default_factory=dict)
    add_report: Callable[[Path], None] | None = None  # gets the whole run, before that moves into place


def save_run(
    out: Destination, student: Classifier, data: TrainingData, recipe: Recipe, metrics: dict[str, Any]
) -> None:
    """Fits the temperature and the rule for `unknown` on the validation photos, and writes the run."""
    compute, sample = _compute_of(student), Sample.of(data, recipe.seed)
    labels, features = torch.from_numpy(sample.val_labels), embed(student.features, sample.val_pixels, compute)
    logits = student.head(torch.from_numpy(features).to(compute.device)).detach().cpu()
    temperature = fit_temperature(logits, labels)
    val = Outputs((logits / temperature).softmax(1).numpy(), features)
    rows = balanced_sample(data.train, data.labels, max(TRAIN_SAMPLE, 4 * len(data.classes)))
    embeddings = apply(
        student.features,
        lambda batch: as_images(prepared(data.pixels[batch], recipe.preprocessing), compute.device),
        rows,
        compute,
    )
    support = classifier_support(embeddings.numpy(), data.labels[rows], val)
    unknown = fit_unknown(val, Scorer(support))
    metrics = {"val_top1": top1(logits.argmax(1), labels), **metrics}
    with _writing(out, student, student.source, data, recipe, support, unknown, metrics) as document:
        document["temperature"] = temperature


def save_few_shot_run(
    out: Destination, model: FewShotModel, data: TrainingData, recipe: Recipe, metrics: dict[str, Any]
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
    out: Destination,
    model: nn.Module,
    source: Source,
    data: TrainingData,
    recipe: Recipe,
    support: Support,
    unknown: UnknownRule,
    metrics: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """Yields the document, for what each kind of run adds."""
    with staged(out.folder, RUN_FILE, RESUME_FOLDER) as folder:
        weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
        (folder / SAMPLE).write_bytes(safetensors.numpy.save(vars(Sample.of(data, recipe.seed))))
        (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe.model_dump(), sort_keys=False), "utf-8")
        (folder / "NOTICE.txt").write_text(_NOTICE, "utf-8")
        split = {name: data.paths(getattr(data, name)) for name in ("train", "val", "copies")}
        write_json(folder / SPLIT, {**split, "unreadable": list(data.unreadable)})
        write_json(folder / FINDINGS, out.findings)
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
            "budget": recipe.budget.ms and {"ms": recipe.budget.ms, "target": recipe.budget.target},
            "metrics": {**metrics, "val_count": len(data.val)},
            "versions": library_versions("torch", "timm"),
        }
        yield document
        write_json(folder / RUN_FILE, {**document, "files": hash_files(folder)})
        if out.add_report:
            out.add_report(folder)
