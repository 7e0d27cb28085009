"""Photos decoded once into an on-disk uint8 array."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from edgekit.data.cache import cached, fingerprint
from edgekit.progress import progress
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.documents import write_json
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.photos import Preprocessing, prepare_many


@dataclass(frozen=True)
class DecodedPhotos:
    pixels: Pixels  # [photos, side, side, 3], mapped from disk; an unreadable photo's row is black
    unreadable: dict[str, str]  # path: cause
    key: str  # changes whenever the pixels may


def decode_cached(paths: Sequence[str], preprocessing: Preprocessing) -> DecodedPhotos:
    key = fingerprint([file_identity(Path(path)) for path in paths], asdict(preprocessing))
    shape = (len(paths), preprocessing.size, preprocessing.size, 3)

    def build(folder: Path) -> None:
        failures = []
        # Plain writes, since a full disk is an error there and a crash in a memory map.
        with (folder / "pixels").open("wb") as file, progress(f"Decoding {len(paths)} photos", len(paths)) as done:
            for row, pixels in enumerate(prepare_many(paths, preprocessing)):
                if isinstance(pixels, PhotoError):
                    failures.append((row, str(pixels)))
                    pixels = np.zeros(shape[1:], np.uint8)
                file.write(pixels.tobytes())
                done(row + 1)
        write_json(folder / "unreadable.json", failures)

    entry = cached("pixels", key, build)
    unreadable = {paths[row]: cause for row, cause in json.loads((entry / "unreadable.json").read_bytes())}
    return DecodedPhotos(np.memmap(entry / "pixels", np.uint8, "r", shape=shape), unreadable, key)


def file_identity(path: Path) -> tuple[object, ...]:
    if not path.exists():  # a broken link
        return (str(path),)
    status = path.stat()
    # The change time also catches an edit that restored the modification time.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, path.name
