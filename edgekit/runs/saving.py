"""Writing a run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import yaml

from edgekit.data.dataset import TrainingData
from edgekit.data.sample import Sample, val_positions
from edgekit.runs.document import RUN_FORMAT, LatencyBudget, Metrics, RunDocument, library_versions
from edgekit.runs.reading import DIAGNOSTICS, HEAD_UPDATE, SAMPLE, SIDES, SPLIT, WEIGHTS
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.scoring.support import SUPPORT_FILE
from edgekit.runtime.storage.documents import RUN_FILE, write_json
from edgekit.runtime.storage.staging import RESUME_FOLDER, staged
from edgekit.settings.loading import merged
from edgekit.settings.recipe import RECIPE_FILE, Recipe
from edgekit.tasks.base import Task
from edgekit.training.compute import Compute
from edgekit.training.inference import embed
from edgekit.training.loop import DIVERGENCE_ADVICE

_CHECKED_PHOTOS = 32
RUN_FILES = (WEIGHTS, SAMPLE, SIDES, SPLIT, DIAGNOSTICS, HEAD_UPDATE, SUPPORT_FILE, RECIPE_FILE, "NOTICE.txt")
_NOTICE = """\
This folder is an edgekit run. It contains photos: photos.safetensors holds the pixels of a sample of the
training and validation photos, the report shows some, and split.json names them all.
Share a bundle (`edgekit export`), not this.
"""


def save_run(
    out: Path, task: Task, data: TrainingData, recipe: Recipe, *, metrics: Metrics, diagnostics: dict[str, Any]
) -> None:
    """Calibrates the trained model on the validation photos, and writes the run."""
    compute = Compute(task.classifier.head.weight.device)
    if not np.isfinite(embed(task.classifier.features, data.val_pixels[:_CHECKED_PHOTOS], compute)).all():
        raise EdgekitError(f"The trained model's outputs are not finite, so training diverged. {DIVERGENCE_ADVICE}")
    calibration = task.calibrate(data, recipe, compute)
    task.classifier.backbone = task.classifier.stored_backbone()
    source, budget = task.classifier.source, recipe.budget
    document = RunDocument(
        format=RUN_FORMAT,
        task=task.name,
        task_settings=task.settings(),
        architecture=source.name,
        attention=source.attention,
        pool=source.pool,
        classes=data.classes + data.val_classes,
        preprocessing=data.preprocessing,
        flip=bool(recipe.augment.flip),
        temperature=calibration.temperature,
        support=calibration.support.settings,
        unknown=calibration.unknown,
        budget=LatencyBudget(budget.ms, budget.target) if budget.ms and budget.target else None,
        metrics=replace(metrics, val_episodes=calibration.val_episodes, figures=calibration.figures),
        thresholds=calibration.thresholds,
        versions=library_versions("torch", "timm"),
    )
    with staged(out, RUN_FILE, RESUME_FOLDER) as folder:
        weights = {name: tensor.cpu().contiguous() for name, tensor in task.model.state_dict().items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
        (folder / SAMPLE).write_bytes(safetensors.numpy.save(vars(Sample.of(data, recipe.seed))))
        (folder / RECIPE_FILE).write_text(yaml.safe_dump(merged({}, recipe.own_keys()), sort_keys=False), "utf-8")
        (folder / "NOTICE.txt").write_text(_NOTICE, "utf-8")
        split = {name: data.paths(getattr(data, name)) for name in ("train", "val", "copies")}
        split["val_sample"] = data.paths(data.val[val_positions(data, recipe.seed)])
        write_json(folder / SPLIT, {**split, "unreadable": list(data.unreadable)})
        write_json(folder / SIDES, data.sides())
        write_json(folder / DIAGNOSTICS, diagnostics)
        if calibration.head_update:
            (folder / HEAD_UPDATE).write_bytes(safetensors.numpy.save(vars(calibration.head_update)))
        calibration.support.save(folder)
        document.write(folder)
