"""Photos decoded once into on-disk uint8 arrays."""

import json
import math
import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit import distributed
from edgekit.data.cache import cached, fingerprint, in_batches
from edgekit.runtime.arrays import Floats, Indices, Pixels, Shape
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.inputs.photos import Preprocessing, prepare_many
from edgekit.runtime.storage.documents import sha256

THUMBNAIL_SIDE = 32
_DIGEST_LENGTH = 16
_LARGEST_JOB = 256  # photos


@dataclass(frozen=True)
class DecodedPhotos:
    pixels: Pixels  # [photos, height, width, 3], mapped from disk; an unreadable photo's row is black
    thumbnails: Pixels
    unreadable: dict[str, str]  # path: cause
    key: str  # a hash of the pixels, so the same wherever and whenever the files were saved
    digests: list[str]  # of each file


def decode_cached(paths: Sequence[str], preprocessing: Preprocessing, only_thumbnails: bool = False) -> DecodedPhotos:
    """With `only_thumbnails`, those stand for the pixels too."""
    shape = preprocessing.shape

    def decode(rows: Indices) -> dict[str, bytes]:
        results = list(prepare_many([paths[row] for row in rows], preprocessing))
        photos = [np.zeros((*shape, 3), np.uint8) if isinstance(r, PhotoError) else r for r in results]
        failures = [(int(row), str(r)) for row, r in zip(rows, results, strict=True) if isinstance(r, PhotoError)]
        small = [Image.fromarray(photo).resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX) for photo in photos]
        files = {"thumbnails": b"".join(image.tobytes() for image in small)}
        files["unreadable"] = "".join(f"{json.dumps(failure)}\n" for failure in failures).encode()
        files["digests"] = "".join(f"{file_digest(paths[row])}\n" for row in rows).encode()
        if not only_thumbnails:
            files["pixels"] = b"".join(photo.tobytes() for photo in photos)
            files["checksums"] = np.array([zlib.crc32(photo.tobytes()) for photo in photos], "<u4").tobytes()
        return files

    def mapped(name: str, sides: Shape) -> Pixels:
        return np.memmap(entry / name, np.uint8, "r", shape=(len(paths), *sides, 3))

    key = fingerprint(
        [file_identity(Path(path)) for path in paths], asdict(preprocessing), only_thumbnails, _DIGEST_LENGTH
    )
    job_size = min(math.ceil(len(paths) / distributed.world_size()), _LARGEST_JOB)
    entry = cached("pixels", key, f"Decoding {len(paths)} photos", lambda: in_batches(decode, len(paths), job_size))
    unreadable = {paths[row]: cause for row, cause in map(json.loads, (entry / "unreadable").read_bytes().splitlines())}
    thumbnails = mapped("thumbnails", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    digests = (entry / "digests").read_text().splitlines()
    if only_thumbnails:
        return DecodedPhotos(thumbnails, thumbnails, unreadable, key, digests)
    return DecodedPhotos(mapped("pixels", shape), thumbnails, unreadable, sha256(entry / "checksums"), digests)


def file_digest(path: str) -> str:
    return sha256(Path(path))[:_DIGEST_LENGTH] if os.access(path, os.R_OK) and Path(path).is_file() else ""


def file_identity(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError:  # a broken link
        return (str(path),)
    # The change time also catches an edit that restored the modification time.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, path.name


def mean_colours(thumbnails: Pixels, grid: int) -> Floats:
    """Mean colours, [photos, grid * grid * 3]."""
    count, side = thumbnails.shape[:2]
    rows = thumbnails.reshape(count, grid, side // grid, -1).sum(2, np.uint16)
    sums = rows.reshape(count, grid, grid, side // grid, 3).sum(3, np.uint16)
    means: Floats = sums.reshape(count, -1) * np.float32((grid / side) ** 2)
    return means
