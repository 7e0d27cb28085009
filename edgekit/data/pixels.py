"""Photos decoded once into on-disk uint8 arrays."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit import team
from edgekit.data.cache import Chunks, cached, fingerprint
from edgekit.progress import progress
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.photos import Preprocessing, prepare_many

THUMBNAIL_SIDE = 32
_SHARE = 64  # photos that each process of a team decodes at a time


@dataclass(frozen=True)
class DecodedPhotos:
    pixels: Pixels  # [photos, side, side, 3], mapped from disk; an unreadable photo's row is black
    thumbnails: Pixels
    unreadable: dict[str, str]  # path: cause
    key: str  # changes whenever the pixels may


def decode_cached(paths: Sequence[str], preprocessing: Preprocessing, only_thumbnails: bool = False) -> DecodedPhotos:
    """With `only_thumbnails`, those stand for the pixels too."""
    key = fingerprint([file_identity(Path(path)) for path in paths], asdict(preprocessing), only_thumbnails)
    side = preprocessing.size

    def build() -> Chunks:
        failures = []
        with progress(f"Decoding {len(paths)} photos", len(paths)) as done:
            for row, pixels in enumerate(_decoded(paths, preprocessing)):
                if isinstance(pixels, PhotoError):
                    failures.append((row, str(pixels)))
                    pixels = np.zeros((side, side, 3), np.uint8)
                yield (
                    "thumbnails",
                    Image.fromarray(pixels).resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes(),
                )
                if not only_thumbnails:
                    yield "pixels", pixels.tobytes()
                done(row + 1)
        yield "unreadable.json", json.dumps(failures).encode()

    def mapped(name: str, side: int) -> Pixels:
        return np.memmap(entry / name, np.uint8, "r", shape=(len(paths), side, side, 3))

    entry = cached("pixels", key, build)
    unreadable = {paths[row]: cause for row, cause in json.loads((entry / "unreadable.json").read_bytes())}
    thumbnails = mapped("thumbnails", THUMBNAIL_SIDE)
    return DecodedPhotos(thumbnails if only_thumbnails else mapped("pixels", side), thumbnails, unreadable, key)


def _decoded(paths: Sequence[str], preprocessing: Preprocessing) -> Iterator[Pixels | PhotoError]:
    if team.size() == 1:
        return prepare_many(paths, preprocessing)
    shares = team.spread(
        lambda i: list(prepare_many(paths[i : i + _SHARE], preprocessing)), range(0, len(paths), _SHARE)
    )
    return (pixels for share in shares for pixels in share)


def file_identity(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError:  # a broken link
        return (str(path),)
    # The change time also catches an edit that restored the modification time.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, path.name
