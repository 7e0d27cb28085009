"""`edgekit teach`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from edgekit.data.unpacking import Data, as_path
from edgekit.workflows.distill import DistillResult, default_folders, distill

_USUAL_SIZE = 224  # every common patch size divides it


def teach(
    data: "Data",
    *,
    out: str | Path | None = None,
    teacher: str | Path | nn.Module | None = None,
    size: int | str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    unlabeled: str | Path | None = None,
    label_column: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
) -> DistillResult:
    """Trains the teacher alone, into a run that predicts, exports, and serves as `distill`'s teacher.

    This is the accurate tier, in which the teacher is the model that trains. `overrides` therefore call it `student`.
    """
    path = as_path(data)
    return distill(
        path,
        out=next(default_folders(path, "-teacher")) if out is None else out,
        recipe="accurate",
        student=teacher,
        teacher=None if unlabeled else "none",  # unlabelled photos need a model that labels them first
        size=size or (None if teacher is None else _USUAL_SIZE),
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        unlabeled=unlabeled,
        label_column=label_column,
        overrides=overrides,
        force=force,
    )
