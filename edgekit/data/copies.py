"""Copies: the same picture, perhaps resized or saved again.

Thumbnails only suggest pairs. The files decide, since a thumbnail shows neither the edges nor a small defect.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy.spatial import KDTree

from edgekit.data.grouping import chained, connected, named_groups
from edgekit.data.pixels import mean_colours
from edgekit.runtime.arrays import Flags, Floats, Indices, Pixels
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.inputs.depth import Levels
from edgekit.runtime.inputs.photos import decoded
from edgekit.runtime.storage.documents import sha256
from edgekit.runtime.threads import in_order, usable_cores

# In grey levels: what resizing and saving again may change, of a sixteenth of the photo, of a thumbnail's average
# pixel, and of its worst one.
_COARSE_CHANGE, _MEAN_CHANGE, _WORST_CHANGE = 6, 4, 32
_SHARE_OF_CONTRAST = 0.15  # faint pictures, such as of cloth or print, all lie within those limits
# Up close: of the whole photo's brightness, and of any place, plus a share of the contrast around that place.
_SHIFT, _PLACE_CHANGE, _SHARE_OF_EDGE = 1.5, 9, 0.15
_CLOSE_UP_SIDE = 512
_MOST_VERSIONS = 8  # more different pictures that all look alike are frames from a fixed camera
_NEIGHBOURS, _BLOCK = 6, 1024


class Copies(NamedTuple):
    """Two groupings of the photos."""

    identical: Indices  # the same bytes
    alike: Indices  # those, and versions of one picture


def find_copies(thumbnails: Pixels, files: Sequence[str], levels: Levels | None) -> Copies:
    pairs = _similar_pairs(thumbnails)
    identical = named_groups(_hashes_of_equal(thumbnails, files, np.unique(pairs)))
    families = connected([pairs], len(files))
    versions = np.bincount(families[np.unique(identical, return_index=True)[1]])
    pairs = pairs[:, (identical[pairs[0]] != identical[pairs[1]]) & (versions[families[pairs[0]]] <= _MOST_VERSIONS)]
    pairs = np.unique(np.sort(pairs, 0), axis=1)
    confirmed = list(in_order(lambda pair: _same_up_close(files[pair[0]], files[pair[1]], levels), pairs.T))
    return Copies(identical, connected([chained(identical), pairs[:, np.array(confirmed, bool)]], len(files)))


def _similar_pairs(thumbnails: Pixels) -> Indices:
    """[2, pairs]"""
    coarse, pairs = mean_colours(thumbnails, 4), []
    tree = KDTree(coarse)
    for start in range(0, len(coarse), _BLOCK):
        block = coarse[start : start + _BLOCK]
        _, near = tree.query(block, _NEIGHBOURS, p=np.inf, distance_upper_bound=_COARSE_CHANGE, workers=usable_cores())
        rows, columns = np.nonzero(near < len(coarse))
        found = np.stack([start + rows, near[rows, columns]])
        found = found[:, found[0] != found[1]]
        pairs.append(found[:, _are_similar(thumbnails[found[0]], thumbnails[found[1]])])
    return np.concatenate(pairs, 1)


def _are_similar(first: Pixels, second: Pixels) -> Flags:
    values = first.astype(np.float32)
    changes, contrast = np.abs(values - second), np.abs(values - values.mean((1, 2), keepdims=True)).mean((1, 2, 3))
    allowed = np.minimum(_SHARE_OF_CONTRAST * contrast + 0.5, _MEAN_CHANGE)
    similar: Flags = (changes.mean((1, 2, 3)) <= allowed) & (changes.max((1, 2, 3)) <= _WORST_CHANGE)
    return similar


def _hashes_of_equal(thumbnails: Pixels, files: Sequence[str], rows: Indices) -> list[tuple[str, ...]]:
    """A file's hash if it is among `rows` and its thumbnail occurs twice. Other files cannot have a twin."""
    keys = {int(row): hash(thumbnails[row].tobytes()) for row in rows}
    counts = Counter(keys.values())
    return [(sha256(Path(file)),) if counts[keys.get(row, 0)] > 1 else () for row, file in enumerate(files)]


def _same_up_close(first: str, second: str, levels: Levels | None) -> bool:
    try:
        images = [_close_up(file, levels) for file in (first, second)]
    except PhotoError:
        return False
    smaller, larger = sorted(images, key=lambda image: image.width)
    if abs(smaller.width / smaller.height / (larger.width / larger.height) - 1) > 0.03:
        return False
    # Halving averages away what differs between resizers and between JPEG's blocks.
    size = (max(smaller.width // 2, 1), max(smaller.height // 2, 1))
    ours, theirs = (np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32) for image in images)
    allowed = _PLACE_CHANGE + _SHARE_OF_EDGE * np.minimum(_local_contrast(ours), _local_contrast(theirs))
    return bool(abs((ours - theirs).mean()) <= _SHIFT and (np.abs(ours - theirs).mean(2) <= allowed).all())


def _local_contrast(values: Floats) -> Floats:
    from scipy.ndimage import morphological_gradient  # slow to import, and most data has no pair to compare

    contrast: Floats = morphological_gradient(values, (5, 5, 1)).max(2)
    return contrast


def _close_up(file: str, levels: Levels | None) -> Image.Image:
    with decoded(file, 2 * _CLOSE_UP_SIDE, levels) as image:
        return ImageOps.contain(image, (min(max(image.size), 2 * _CLOSE_UP_SIDE),) * 2).copy()
