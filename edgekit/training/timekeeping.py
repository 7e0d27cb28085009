"""What a time budget must leave after training, beside running the model."""

from edgekit.settings.recipe import Recipe

_CLOSING_SECONDS, _REPORT_SECONDS = 1.0, 3.0  # for writing and leaving Python, and for the report's plots


def closing_seconds(recipe: Recipe) -> float:
    return _CLOSING_SECONDS + _REPORT_SECONDS * recipe.report
