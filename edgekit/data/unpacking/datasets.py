"""A torch Dataset of photos with their labels."""

import hashlib
import io
from functools import partial
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset, Subset
from torchvision.transforms.v2.functional import to_pil_image

from edgekit.data.cache import Job
from edgekit.data.unpacking.entries import CONTENT, TABLE, as_lines, unpack
from edgekit.progress import progress
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.cells import as_cell

_ITEMS = "Each item of a Dataset must be a photo and its class"


def written_dataset(dataset: Any) -> Path:
    """The entry is named by the content, so that later runs reuse all that was computed from it."""
    if not isinstance(dataset, IterableDataset) and not hasattr(dataset, "__len__"):
        raise EdgekitError(f"The data must be a path or a torch Dataset, not {type(dataset).__name__}.")
    count = len(dataset) if hasattr(dataset, "__len__") else 0
    items = dataset if isinstance(dataset, IterableDataset) else map(dataset.__getitem__, range(count))
    names, digest, rows = _class_names(dataset), hashlib.sha256(), [("file", "label")]
    with TemporaryDirectory() as scratch, progress("Reading the Dataset", count) as show:
        for number, item in enumerate(items):
            photo, label = _photo_and_label(item)
            digest.update(content := _encoded(photo))
            Path(scratch, f"{number}.tiff").write_bytes(content)
            rows.append((f"{number}.tiff", as_cell(_name(label, names))))
            show(number + 1)
        digest.update(table := as_lines(rows))
        jobs: list[Job] = [*(partial(_moved, Path(scratch, file)) for file, _ in rows[1:]), lambda: {TABLE: table}]
        return unpack("the Dataset", digest.hexdigest()[:24], lambda: jobs) / Path(TABLE).name


def _moved(file: Path) -> dict[str, bytes]:
    content = file.read_bytes()
    file.unlink()
    return {f"{CONTENT}/{file.name}": content}


def _class_names(dataset: Any) -> list[str]:
    """torchvision's `classes`, or those of Hugging Face's label feature."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    feature = getattr(dataset, "features", None)
    feature = feature.get("label") if isinstance(feature, dict) else None
    return list(getattr(feature, "names", getattr(dataset, "classes", [])))


def _photo_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, dict) and "label" in item and item.keys() & {"image", "img"}:
        return item.get("image", item.get("img")), item["label"]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise EdgekitError(f"{_ITEMS}: a pair, or a dict with 'image' and 'label'.")
    return item[0], item[1]


def _name(label: Any, names: list[str]) -> str:
    if isinstance(label, Tensor | np.ndarray) and label.reshape(-1).shape == (1,):
        label = label.item()
    if not isinstance(label, str | Integral):
        raise EdgekitError(f"{_ITEMS}, and a class must be one number or name. For several labels, write a table.")
    return str(names[int(label)]) if not isinstance(label, str) and int(label) in range(len(names)) else str(label)


def _encoded(photo: Any) -> bytes:
    if isinstance(photo, Tensor | np.ndarray):
        if "uint8" not in str(photo.dtype) and not 0 <= photo.min() <= photo.max() <= 1:
            raise EdgekitError(
                "The Dataset's photos seem to be normalised. Leave its transform out: edgekit has its own."
            )
        try:
            photo = to_pil_image(photo)
        except (ValueError, TypeError) as error:
            raise EdgekitError(f"{_ITEMS}, and this is no photo: {error}") from error
    if not isinstance(photo, Image.Image):
        raise EdgekitError(f"{_ITEMS}, and a photo must be a Pillow image, a tensor or an array.")
    photo.save(written := io.BytesIO(), "TIFF", compression="raw")  # it holds every mode, and is quick to write
    return written.getvalue()
