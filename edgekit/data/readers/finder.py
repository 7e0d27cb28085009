"""Finding the photo that a table's cell names."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.class_folders import split_named
from edgekit.runtime.inputs.files import PHOTO_SUFFIXES, suffix_of, walk_photos
from edgekit.runtime.inputs.labels import folded, tidied


def has_photo_suffix(cell: str) -> bool:
    return suffix_of(cell.partition("?")[0] if "://" in cell else cell) in PHOTO_SUFFIXES


class PhotoFinder:
    """Finds photos below a folder, though a cell may lack their folder or suffix, or have another letter case."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def knows(self, cell: str) -> bool:
        return bool(cell and self._candidates(cell))

    def find(self, cell: str, split: str, where: str) -> str:
        """Prefers a folder of that `split`. A photo that is not there keeps its path, and is later unreadable."""
        found = self._candidates(cell)
        if len(found) > 1:
            below = {path: Path(path).relative_to(self.root).parts[:-1] for path in found}
            found = [path for path in found if split in map(split_named, below[path])] or found
        if len(found) > 1:
            raise EdgekitError(f"{where}: '{cell}' could be {found[0]} or {found[1]}. Give its path.")
        return found[0] if found else str(self.root / cell.replace("\\", "/"))

    def _candidates(self, cell: str) -> list[str]:
        spelled = cell.replace("\\", "/")
        with suppress(OSError, ValueError):  # a note may be no possible path
            if has_photo_suffix(spelled) and (self.root / spelled).is_file():
                return [str(self.root / spelled)]
        from_url = unquote(spelled.partition("?d=")[2] or spelled.partition("?")[0])  # as labelling tools write them
        return self._matches(spelled) or self._matches(from_url)

    def _matches(self, spelled: str) -> list[str]:
        *folders, name = PurePosixPath(folded(spelled)).parts or ("",)
        return [
            path
            for path, above in self._by_name.get(name) or self._by_name.get(_as_number(name), [])
            if all(ours == theirs for ours, theirs in zip(reversed(above), reversed(folders), strict=False))
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, list[str]]]]:
        index: dict[str, list[tuple[str, list[str]]]] = {}
        for path in map(Path, walk_photos(self.root)):
            *above, name = map(folded, path.relative_to(self.root).parts)
            for key in {name, folded(path.stem), _as_number(folded(path.stem))}:
                index.setdefault(key, []).append((str(path), above))
        return index


def _as_number(stem: str) -> str:
    """A spreadsheet turns the id 0012 into 12 or 12.0."""
    tidy = tidied(stem)
    return f"#{tidy.lstrip('0')}" if tidy.isdecimal() else stem
