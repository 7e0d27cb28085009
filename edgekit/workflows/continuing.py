"""What `distill` takes over from earlier runs."""

from pathlib import Path
from typing import Any

from edgekit.data.sides import Sides
from edgekit.runs.reading import Run
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.storage.documents import MANIFEST, is_run
from edgekit.settings.recipe import RECIPE_FILE, Recipe, load_recipe

_REHEARSAL, _EPOCHS = 0.25, 6


def continued(run: Path) -> tuple[Path, dict[str, Any]]:
    """For `--from`: the run's own recipe, and the changes that make it go on from that run's weights."""
    if (run / MANIFEST).exists():
        raise EdgekitError(f"{run} is a bundle. Give --from the run that it was exported from.")
    if Run(run).has_prototype_classes:
        raise EdgekitError(f"{run} is a few-shot model, which learns classes through `edgekit enroll`.")
    recipe = load_recipe(run / RECIPE_FILE)
    return run / RECIPE_FILE, {
        "adapt": False,
        "budget": dict.fromkeys(("ms", "target", "device")),
        "data": dict.fromkeys(("path", "unlabeled", "file_column", "label_column", "split_column", "group_column")),
        "student": {"model": str(run), "weights": "pretrained"},
        "train": {
            "minutes": None,
            "epochs": "auto",
            "min_epochs": min(recipe.train.min_epochs, _EPOCHS),
            "start_size": 1,
            "rehearsal": _REHEARSAL,
        },
    }


def earlier_sides(recipe: Recipe) -> Sides:
    """Of the student and the teacher, where those are runs."""
    return sides_of(recipe.student.model) | sides_of(recipe.teacher.model)


def sides_of(model: str | None) -> Sides:
    return Run(model).sides() if model and is_run(Path(model)) else Sides()
