"""The most promising student that fits the latency and the time."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edgekit.data.readers.columns import column_choice
from edgekit.data.readers.layouts import find_splits, training_part
from edgekit.runtime.logs import log
from edgekit.settings.loading import flattened, merged
from edgekit.settings.recipe import Recipe
from edgekit.tasks import TASKS
from edgekit.training.checkpoints import Checkpoint
from edgekit.workflows.budgets.latency import latency_check
from edgekit.workflows.budgets.students import SHORT_LIST, SMALLEST_FOR_SHORT_TIMES, TRANSFORMER, Student, short_list
from edgekit.workflows.budgets.trials import Trials

_FEW_SHOT_WIDTH = 384
_VIEWS_GROW_FROM = 192  # px; a smaller student loses accuracy by it


def budgeted_settings(
    root: Path, recipe: Recipe, changes: Mapping[str, Any], run: Path, *, deadline: float | None, is_named: bool
) -> dict[str, Any]:
    """The recipe keys that a budget sets. The run's folder keeps the choice for a resumed run.

    `changes` are the user's own, and stay. The time chooses only if no recipe `is_named`, and no model either.
    """
    given, student = flattened(merged({}, changes)), recipe.student
    if is_named or any(key.startswith(("student.", "teacher.", "losses.")) for key in given):
        deadline = None
    if deadline is None and not recipe.budget.ms:
        return {}
    keeps_model = "student.model" in given or student.model not in dict(SHORT_LIST)
    options = short_list(student.model if keeps_model else None, student.size if "student.size" in given else None)
    job = {"options": options, "budget": recipe.budget.model_dump(), "minutes": deadline and recipe.train.minutes}
    chosen = Student(**Checkpoint(run, job).remembered(lambda: _choose(root, recipe, options, deadline)._asdict()))
    log.info("Training %s at %s px, the most promising within the budget", *chosen)
    settings: dict[str, Any] = {"student.model": chosen.model, "student.size": chosen.size}
    if "student.size" not in given and recipe.method == "distill":
        settings["student.reshape"] = student.reshape
    if chosen.side < _VIEWS_GROW_FROM:
        settings["train.start_size"] = 1
    if (
        deadline is not None
        and chosen.model == TRANSFORMER
        and recipe.method == "distill"
        and not recipe.data.unlabeled
    ):
        settings["teacher.model"] = None  # it is the same model, and its pass would take half of the time
    return {key: value for key, value in settings.items() if key not in given}


def _choose(root: Path, recipe: Recipe, options: list[Student], deadline: float | None) -> Student:
    has_classes = not TASKS[recipe.task].has_prototype_classes
    photos = training_part(root, find_splits(root, column_choice(recipe.data))).labelled.photos if has_classes else []
    trials, can_probe = Trials(recipe, photos), bool(photos) and photos[0].labels is None
    checks: list[Callable[[Student], bool]] = []
    if deadline is not None:
        least = SHORT_LIST[SHORT_LIST.index(SMALLEST_FOR_SHORT_TIMES) :]
        checks.append(lambda option: option in least or trials.trains_by(option, deadline))
    with ExitStack() as connection:
        if recipe.budget.ms:
            width = len({name for photo in photos for name in photo.names}) or _FEW_SHOT_WIDTH
            fits = connection.enter_context(latency_check(recipe, width, options[-1]))
            checks.append(lambda option: fits(*option))
        favourite = next(option for option in options if all(check(option) for check in checks))
        others = [option for option in options[options.index(favourite) :] if option.model != favourite.model]
        rival = next((option for option in others if can_probe and all(check(option) for check in checks)), None)
    return trials.better_of(favourite, rival) if rival else favourite
