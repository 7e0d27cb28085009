"""What `distill` takes over from earlier runs."""

from pathlib import Path
from typing import Any

from edgekit.data.sides import Sides
from edgekit.models.classifier import Classifier
from edgekit.runs.reading import Run
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.storage.documents import MANIFEST, is_run
from edgekit.settings.recipe import RECIPE_FILE, Recipe, load_recipe
from edgekit.training.student import learning_rate

# Gentle, so that the student keeps what its teacher gave it. That teacher would take most of the time again.
_MOST_EPOCHS, _MOST_RATE, _MOST_HEAD_RATE, _MOST_CUTMIX = 5, 2e-4, 5e-4, 0.25


def continued(run: Path) -> tuple[Path, dict[str, Any]]:
    """For `--from`: the run's own recipe, and the changes that make it go on from that run's weights."""
    if (run / MANIFEST).exists():
        raise EdgekitError(f"{run} is a bundle. Give --from the run that it was exported from.")
    if (opened := Run(run)).has_prototype_classes:
        raise EdgekitError(f"{run} is a few-shot model, which learns classes through `edgekit enroll`.")
    recipe = load_recipe(run / RECIPE_FILE)
    train, rate = (
        recipe.train,
        learning_rate(recipe.train, Classifier(opened.as_source(), opened.preprocessing.shape, 1)),
    )
    return run / RECIPE_FILE, {
        "adapt": False,
        "budget": dict.fromkeys(("ms", "target", "device")),
        "data": dict.fromkeys(("path", "unlabeled", "file_column", "label_column", "split_column", "group_column")),
        "teacher": {"model": None},
        "student": {"model": str(run), "weights": "pretrained"},
        "augment": {"cutmix": min(recipe.augment.cutmix, _MOST_CUTMIX)},
        "losses": {"ce": recipe.losses.ce or 1},
        "train": {
            "minutes": None,
            "epochs": "auto",
            "min_epochs": min(train.min_epochs, _MOST_EPOCHS),
            "lr": min(rate, _MOST_RATE) if train.lr == "auto" else train.lr,
            "head_lr": min(train.head_lr, _MOST_HEAD_RATE),
        },
    }


def earlier_sides(recipe: Recipe) -> Sides:
    """Of the student and the teacher, where those are runs."""
    return sides_of(recipe.student.model) | sides_of(recipe.teacher.model)


def sides_of(model: str | None) -> Sides:
    return Run(model).sides() if model and is_run(Path(model)) else Sides()
