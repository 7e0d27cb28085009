"""Data that is no plain folder of photos is unpacked into the cache, where it becomes one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from edgekit.data.readers.columns import FOLDER
from edgekit.data.unpacking.annotations import find_annotated
from edgekit.data.unpacking.archives import unzipped
from edgekit.data.unpacking.crops import cropped
from edgekit.data.unpacking.parquet import parquet_files, unpacked_parquet
from edgekit.runtime.inputs.files import walk_files

if TYPE_CHECKING:
    from torch.utils.data import Dataset

Data: TypeAlias = "str | Path | Dataset[Any]"


class Unpacked(NamedTuple):
    root: Path  # a folder or a table
    are_crops: bool = False


def unpacked(data: Data, label_column: str | None = None) -> Unpacked:
    """A folder of photos and a table of labels stay as they are."""
    root = as_path(data)
    if root.is_file() and root.suffix.lower() == ".zip":
        root = unzipped(root)
    if label_column == FOLDER or not root.exists():
        return Unpacked(root)
    files = list(walk_files(root)) if root.is_dir() else [str(root)]
    if shards := parquet_files(files):
        return Unpacked(unpacked_parquet(root, shards))
    photos = find_annotated(root, files)
    return Unpacked(cropped(root, photos), are_crops=True) if photos else Unpacked(root)


def as_path(data: Data) -> Path:
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        return Path(data).expanduser()
    from edgekit.data.unpacking.datasets import written_dataset  # only this needs torch

    return written_dataset(data)
