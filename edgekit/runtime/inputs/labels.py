"""Photos with their classes, and how class names are spelled."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

from edgekit.runtime.errors import EdgekitError, suggestion

MAX_CLASSES = 25_000


@dataclass(frozen=True)
class LabelledPhoto:
    path: str
    label: str


def folded(text: str) -> str:
    """The same for all letter cases and spellings of accents."""
    return unicodedata.normalize("NFC", text).casefold()


def refuse_too_many(class_count: int, origin: object) -> None:
    if class_count > MAX_CLASSES:
        raise EdgekitError(
            f"{origin} has {class_count:,} classes, and the limit is {MAX_CLASSES:,}. Check that those are classes."
        )


def match_classes(photos: list[LabelledPhoto], classes: list[str], owner: str) -> list[LabelledPhoto]:
    """The photos with their labels spelled as in `classes`. Letter case is ignored where that is clear."""
    alike: dict[str, list[str]] = {}
    for name in classes:
        alike.setdefault(name.casefold(), []).append(name)
    matched = []
    for photo in photos:
        names = alike.get(photo.label.casefold(), [])
        if photo.label not in names and len(names) != 1:
            raise EdgekitError(
                f"{photo.path} is in the class '{photo.label}', which {owner} does not have. "
                f"Rename or remove that folder. {suggestion(photo.label, classes)}"
            )
        matched.append(LabelledPhoto(photo.path, photo.label if photo.label in names else names[0]))
    return matched


def class_name(spelled: str, origin: str) -> str:
    # macOS spells accents as two characters, and other systems as one.
    name = unicodedata.normalize("NFC", spelled)
    if not name or any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise EdgekitError(
            f"The name of {origin!r} is empty, or has a line break or an unreadable character. Rename it."
        )
    return name
