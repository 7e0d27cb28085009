"""Photos with their classes, and how class names are spelled."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Iterable, Sequence

from edgekit.runtime.errors import EdgekitError, suggestion
from edgekit.runtime.inputs.cells import LABEL_SEPARATOR

MAX_CLASSES = 25_000
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,15}\.0{1,2}|-?[0-9](\.[0-9]+)?e\+0[0-9]")
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,8})?")


@dataclass(frozen=True)
class LabelledPhoto:
    path: str
    label: str
    groups: tuple[str, ...] = ()  # such as its specimen: photos that share one stay on one side of a split
    labels: tuple[str, ...] | None = None  # in a multi-label table, where `label` only joins these

    @classmethod
    def with_labels(cls, path: str, labels: Iterable[str], groups: tuple[str, ...]) -> LabelledPhoto:
        names = tuple(sorted(set(labels)))
        return cls(path, LABEL_SEPARATOR.join(names), groups, names)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,) if self.labels is None else self.labels


def refuse_several_labels(photos: Iterable[LabelledPhoto], user: str) -> None:
    for photo in photos:
        if len(photo.names) != 1:
            raise EdgekitError(f"{photo.path} has {len(photo.names)} labels, and {user} takes one for each photo.")


def folded(text: str) -> str:
    """The same for all letter cases, widths and spellings of accents."""
    return unicodedata.normalize("NFKC", text).casefold()


def tidied(name: str) -> str:
    """Without stray spaces, and without the zeros that a spreadsheet adds to a whole number."""
    words = " ".join(name.split())
    number = folded(words).replace(",", ".")
    return str(int(float(number))) if _WHOLE_NUMBER.fullmatch(number) and float(number).is_integer() else words


def spelled_alike(name: str, classes: Iterable[str]) -> list[str]:
    """The classes that differ from the name in letter case or spaces at most."""
    return [known for known in classes if folded(tidied(known)) == folded(tidied(name))]


def unified_classes(spellings: Iterable[str], origin: object, remarks: list[str]) -> dict[str, str]:
    """Maps each spelling to its class. Names that differ only in case or spaces take the commonest spelling."""
    alike: dict[str, list[str]] = {}
    for spelling, _ in Counter(spellings).most_common():
        alike.setdefault(_class_key(spelling), []).append(spelling)
    refuse_too_many(len(alike), origin)
    classes = {}
    for first, *others in alike.values():
        name = tidied(class_name(first.strip(), f"{origin}: {first}"))
        # 'A' and 'a' may be two letters, and '1.1' and '1.10' two versions.
        rivals = [other for other in others if tidied(other) != name]
        if rivals and (len(name) == 1 or _NUMBER.fullmatch(name)):
            raise EdgekitError(
                f"{origin} has both '{first}' and '{rivals[0]}'. Spell them alike if they are one class, "
                "and give them clearly different names if they are two."
            )
        if others:
            remarks.append(f"{', '.join(map(repr, [first, *others]))} in {origin} count as one class, '{name}'.")
        classes.update(dict.fromkeys([first, *others], name))
    return classes


def some_of(names: Sequence[object], most: int = 5) -> str:
    listed = ", ".join(f"'{name}'" for name in names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def _class_key(name: str) -> str:
    tidy = folded(tidied(name))
    return str(Decimal(tidy).normalize()) if _NUMBER.fullmatch(tidy) else tidy


def refuse_too_many(class_count: int, origin: object) -> None:
    if class_count > MAX_CLASSES:
        raise EdgekitError(
            f"{origin} has {class_count:,} classes, and the limit is {MAX_CLASSES:,}. Check that those are classes."
        )


def class_spellings(labels: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """The class of each label that has one. Letter case and spaces are ignored where that is clear."""
    alike: dict[str, list[str]] = {}
    for name in classes:
        alike.setdefault(_class_key(name), []).append(name)
    found = {label: alike.get(_class_key(label), []) for label in labels}
    return {label: label if label in own else own[0] for label, own in found.items() if label in own or len(own) == 1}


def match_classes(photos: list[LabelledPhoto], classes: list[str], owner: str) -> list[LabelledPhoto]:
    """The photos with their labels spelled as in `classes`."""
    examples = {name: each for each in reversed(photos) for name in each.names}
    matched = class_spellings(examples, classes)
    for label in (label for label in examples if label not in matched):
        raise EdgekitError(
            f"{examples[label].path} is in the class '{label}', which {owner} does not have. "
            f"Rename or remove that class. {suggestion(label, classes)}"
        )
    return [
        LabelledPhoto(photo.path, matched[photo.label], photo.groups)
        if photo.labels is None
        else LabelledPhoto.with_labels(photo.path, (matched[name] for name in photo.labels), photo.groups)
        for photo in photos
    ]


def class_name(spelled: str, origin: str) -> str:
    # macOS spells accents as two characters, and other systems as one.
    name = unicodedata.normalize("NFC", spelled)
    if not name or any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise EdgekitError(
            f"The name of {origin!r} is empty, or has a line break or an unreadable character. Rename it."
        )
    return name
