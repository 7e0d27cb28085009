"""`edgekit recipes`."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.settings.loading import shipped
from edgekit.settings.profile import load_profile
from edgekit.settings.recipe import load_recipe


@dataclass(frozen=True)
class Listing:
    kind: str  # "recipe", for `distill`, or "profile", for `export`
    name: str
    description: str
    path: Path


def recipes() -> list[Listing]:
    """The recipes and calibration profiles that come with edgekit."""
    return [
        *(Listing("recipe", name, load_recipe(path).description, path) for name, path in shipped("recipes").items()),
        *(
            Listing("profile", name, load_profile(path).description, path)
            for name, path in shipped("calibration").items()
        ),
    ]
