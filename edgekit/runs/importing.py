"""Making a run from a model that was trained elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from edgekit.data.dataset import announce
from edgekit.data.loading import DataRequest, survey_classes
from edgekit.models.backbones import PRETRAINED, Source
from edgekit.models.sources import find_sources
from edgekit.runs.document import Metrics
from edgekit.runs.saving import save_run
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.labels import match_classes, refuse_several_labels
from edgekit.runtime.logs import log
from edgekit.settings.recipe import load_recipe
from edgekit.settings.sizes import side_of, spelled
from edgekit.tasks.classification.task import Classification
from edgekit.training.compute import Compute
from edgekit.training.identification import identify

Numbers = str | float | Sequence[float]


@dataclass(frozen=True)
class Description:
    """What the user says about the model. The file and the photos supply the rest."""

    architecture: str | None = None
    size: int | str | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    classes: str | Path | Sequence[str] | None = None

    def applied(self, source: Source) -> Source:
        if (self.mean is None) != (self.std is None):
            raise EdgekitError("Give --mean and --std together.")
        given = {} if self.mean is None or self.std is None else _statistics(self.mean, self.std)
        classes = source.classes if self.classes is None else _class_list(self.classes)
        return replace(source, recorded=source.recorded | given, classes=classes)


def import_model(model: str, root: Path, out: Path, description: Description, label_column: str | None) -> None:
    named = (description.architecture, model) if description.architecture else (model, PRETRAINED)
    sources = [description.applied(source) for source in find_sources("model", *named)]
    size = description.size or spelled(sources[0].own_shape)
    # Whether flips are safe is not known, so the checks do without them.
    changes = {"student.size": size, "augment.flip": False, "data.fit": "crop", "data.label_column": label_column}
    recipe = load_recipe(overrides={**changes, "student.model": sources[0].name, "train.use_validation": False})
    shape = recipe.student.shape
    survey = survey_classes(DataRequest(root, recipe.preprocessing, recipe.data, recipe.seed, None))
    refuse_several_labels((photo for _, photo in survey.photos), "an imported model")
    if description.classes is not None:
        match_classes(next(iter(survey.splits.values())), sources[0].classes or [], "--classes")
    classifier, framing = identify(sources, survey.data, shape, model, may_have_more=False)
    recipe = recipe.changed({"data": {"fit": framing.fit, "margin": framing.margin}})
    stored_side = round(1.15 * side_of(shape))
    data = survey_classes(DataRequest(root, recipe.preprocessing, recipe.data, recipe.seed, stored_side)).data
    announce(data)
    if data.val_was_set_aside:
        log.warning(
            "%s has no val/ folder, so accuracy is measured on photos that the model may have trained on.", root
        )
    task = Classification(classifier)
    top1 = task.validate(data, recipe, Compute(torch.device("cpu"))).top1
    metrics = Metrics(top1, len(data.val), val_held_out=not data.val_was_set_aside)
    save_run(out, task, data, recipe, metrics=metrics, diagnostics={})


def _statistics(mean: Numbers, std: Numbers) -> dict[str, list[float]]:
    """For values from 0 to 1, though they may be given for 0 to 255."""
    try:
        words = [each.replace(",", " ").split() if isinstance(each, str) else each for each in (mean, std)]
        values = np.stack([np.broadcast_to(np.array(each, float), 3) for each in words])
    except ValueError:
        values = np.zeros((2, 3))
    if not np.isfinite(values).all() or (values[1] <= 0).any():
        raise EdgekitError("--mean and --std take one number or three, such as 0.485,0.456,0.406. --std is above 0.")
    return dict(zip(("mean", "std"), (values / (255 if values.max() > 1 else 1)).tolist(), strict=True))


def _class_list(classes: str | Path | Sequence[str]) -> list[str]:
    if not isinstance(classes, str | Path):
        return list(map(str, classes))
    is_file = isinstance(classes, Path) or "," not in classes
    names = Path(classes).read_text("utf-8-sig", "replace").splitlines() if is_file else str(classes).split(",")
    return [name.strip() for name in names if name.strip()]
