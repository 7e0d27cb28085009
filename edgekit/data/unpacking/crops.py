"""Each box becomes a photo of its own."""

import io
import math
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from edgekit.data.cache import Job, fingerprint
from edgekit.data.pixels import file_identity
from edgekit.data.readers.column_names import SOURCE_COLUMN
from edgekit.data.unpacking.annotations import Annotated, Box
from edgekit.data.unpacking.entries import CONTENT, TABLE, as_lines, unpack
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.inputs.cells import as_cell
from edgekit.runtime.inputs.photos import opened
from edgekit.runtime.logs import log

_LONGEST_SIDE = 1024


def cropped(root: Path, photos: list[Annotated]) -> Path:
    sources = {photo.photo: number for number, photo in enumerate(photos)}  # two files may annotate one photo

    def plan_jobs() -> list[Job]:
        jobs = [partial(_crops_of, photo, number, sources[photo.photo]) for number, photo in enumerate(photos)]
        return [lambda: {TABLE: as_lines([["file", "label", "split", SOURCE_COLUMN]])}, *jobs]

    log.info("Each of the %d boxes on %d photos counts as a photo", sum(len(p.boxes) for p in photos), len(photos))
    key = fingerprint([(file_identity(Path(photo.photo)), *photo[1:]) for photo in photos])
    return unpack(f"the boxes of {root}", key, plan_jobs) / Path(TABLE).name


def _crops_of(photo: Annotated, number: int, source: int) -> dict[str, bytes]:
    """A crop that cannot be made is an empty file, which every command then lists as unreadable."""
    names = [f"{number}/{Path(photo.photo).stem.lstrip('.')}-box{n}.tiff" for n in range(1, len(photo.boxes) + 1)]
    try:
        with opened(photo.photo) as stored:
            image = _as_annotated(stored, photo)
            crops = [_crop(image, box, photo.size or image.size) for box in photo.boxes]
    except PhotoError as error:
        log.warning("Skipping the boxes of %s: %s", photo.photo, error)
        crops = [b""] * len(names)
    rows = [[name, as_cell(box.label), photo.split, source] for name, box in zip(names, photo.boxes, strict=True)]
    return {f"{CONTENT}/{name}": crop for name, crop in zip(names, crops, strict=True)} | {TABLE: as_lines(rows)}


def _as_annotated(stored: Image.Image, photo: Annotated) -> Image.Image:
    """Most tools show a photo upright. The recorded size tells if one did not."""
    upright = ImageOps.exif_transpose(stored)
    if photo.size is None or photo.size == (1, 1):
        return upright
    for image in (upright, stored):
        if math.isclose(image.width / image.height, photo.size[0] / photo.size[1], rel_tol=0.02):
            return image
    raise EdgekitError(
        f"{photo.photo} has {upright.width}x{upright.height} px, and its boxes were drawn on "
        f"{photo.size[0]:g}x{photo.size[1]:g}. Restore the photo that was annotated."
    )


def _crop(image: Image.Image, box: Box, size: tuple[float, float]) -> bytes:
    left, right = (round(min(max(x / size[0], 0), 1) * image.width) for x in sorted((box.left, box.right)))
    top, bottom = (round(min(max(y / size[1], 0), 1) * image.height) for y in sorted((box.top, box.bottom)))
    if left == right or top == bottom:
        return b""
    crop = ImageOps.exif_transpose(image.crop((left, top, right, bottom)))
    crop.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    crop.save(written := io.BytesIO(), "TIFF", compression="raw")
    return written.getvalue()
