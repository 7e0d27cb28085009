"""Foreground masks for RSaD, computed once and cached: from a folder, from ONNX models, or from the teacher."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional

from edgekit.data.augment import as_images
from edgekit.data.cache import Chunks, cached, fingerprint
from edgekit.data.dataset import TrainingData
from edgekit.data.pixels import file_identity
from edgekit.models.classifier import Classifier
from edgekit.progress import progress
from edgekit.runtime.arrays import Floats, Indices, Pixels
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.files import walk_photos
from edgekit.runtime.photos import PAD_COLOUR, Preprocessing, prepare, prepare_many
from edgekit.settings.recipe import Recipe
from edgekit.training.compute import pick_compute
from edgekit.training.inference import batches, fastest
from edgekit.training.teacher_plans import TeacherPlan

Mask = NDArray[np.bool_]

_FOCUS = 20  # how sharply the patches most like the whole photo lead
_ROUNDS = 4


def foreground_masks(
    data: TrainingData, recipe: Recipe, teacher: TeacherPlan | None, device: torch.device
) -> tuple[Pixels, str]:
    """0 or 1 for each pixel of each training photo, [photos, side, side, 1], and a key that stands for them."""
    paths, side = [data.files[row] for row in data.train], data.pixels.shape[1]
    fit, models = recipe.data.fit, [Path(model) for model in recipe.masks.models]
    if recipe.masks.folder:
        files = _mask_files(Path(recipe.masks.folder).expanduser(), data.paths(data.train))
        origin: object = [file_identity(file) for file in files]
        masks: Iterator[Mask] = (_read_mask(file, Preprocessing(side, fit)) for file in files)
    elif models:
        origin = [file_identity(model) for model in models]
        streams = [_model_masks(model, paths, fit, side) for model in models]
        masks = (np.logical_or.reduce(votes) for votes in zip(*streams, strict=True))
    elif teacher is not None:
        origin, masks = teacher.weights_key, _teacher_masks(teacher, paths, recipe, side, device)
    else:
        raise EdgekitError("RSaD needs masks. Name a teacher, or set masks.folder or masks.models.")

    def build() -> Chunks:
        with progress("Foreground masks", len(paths)) as show:
            for done, mask in enumerate(masks, 1):
                yield "masks", (mask | ~mask.any()).tobytes()  # an empty mask stands for the whole photo
                show(done)

    key = fingerprint(data.pixels_key, data.train.tolist(), origin)
    return np.memmap(cached("masks", key, build) / "masks", np.uint8, "r", shape=(len(paths), side, side, 1)), key


def salience(features: Tensor, maps: Tensor) -> Tensor:
    """Above 0 on the subject, [photos, 1, rows, columns], from a self-supervised ViT's class and patch tokens.

    Two clusters of patches: one starts from those that resemble the whole photo, the other from the border.
    """
    patches = functional.normalize(maps.flatten(2), dim=1)  # [photos, channels, places]

    def likeness(weights: Tensor) -> Tensor:
        centre = functional.normalize((patches * weights[:, None]).sum(2))
        return (patches * centre[..., None]).sum(1)

    typical = (_FOCUS * (patches * functional.normalize(features)[..., None]).sum(1)).softmax(1)
    border = functional.pad(torch.zeros_like(maps[:, 0, 1:-1, 1:-1]), (1, 1, 1, 1), value=1).flatten(1)
    scores = likeness(typical) - likeness(border)
    for _ in range(_ROUNDS):
        scores = likeness(typical * (scores > 0)) - likeness((scores <= 0).float())
    return scores.view_as(maps[:, :1])


def _teacher_masks(
    plan: TeacherPlan, paths: Sequence[str], recipe: Recipe, side: int, device: torch.device
) -> Iterator[Mask]:
    classifier = plan.classifier(["foreground"]).to(device).eval()
    extract, compute = _Extract(classifier), pick_compute(device, recipe.train.precision)
    preprocessing = Preprocessing(classifier.size, recipe.data.fit)
    example = torch.zeros(2, 3, classifier.size, classifier.size, dtype=torch.uint8, device=device)

    def load(rows: Indices) -> Tensor:
        return as_images(np.stack(list(_decoded([paths[row] for row in rows], preprocessing))), device)

    for features, maps in batches(fastest(extract, example, len(paths)), load, np.arange(len(paths)), compute):
        yield from _enlarged(salience(features, maps), side) > 0


class _Extract(torch.nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier.extract(images)


def _model_masks(file: Path, paths: Sequence[str], fit: str, side: int) -> Iterator[Mask]:
    """As U2-Net and BASNet are run: scaled by the photo's own maximum, and stretched to 0..1 before the threshold."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
        (entry,) = session.get_inputs()
        size = entry.shape[3] if isinstance(entry.shape[3], int) else 320
        for pixels in _decoded(paths, Preprocessing(size, fit)):
            image = (pixels / max(int(pixels.max()), 1) - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
            answer = session.run(None, {entry.name: image.transpose(2, 0, 1)[None].astype(np.float32)})[0]
            scores = torch.from_numpy(answer).reshape(1, 1, *answer.shape[-2:])
            yield _enlarged(scores, side)[0] >= float(scores.min() + scores.max()) / 2
    except EdgekitError:
        raise
    except Exception as error:  # ONNX Runtime raises its own kinds
        raise EdgekitError(
            f"{file} is no saliency model from [1, 3, size, size] to one map: {first_line(error)}"
        ) from error


def _decoded(paths: Sequence[str], preprocessing: Preprocessing) -> Iterator[Pixels]:
    for path, pixels in zip(paths, prepare_many(paths, preprocessing), strict=True):
        if isinstance(pixels, Exception):
            raise EdgekitError(f"{path} could be read a moment ago, and now it cannot: {pixels}.")
        yield pixels


def _enlarged(scores: Tensor, side: int) -> Floats:
    return functional.interpolate(scores, side, mode="bilinear")[:, 0].numpy()


def _mask_files(folder: Path, photos: Sequence[str]) -> list[Path]:
    """Masks mirror the data folder, with or without its top levels, and with any suffix."""
    if not folder.is_dir():
        raise EdgekitError(f"There is no folder {folder}. Check masks.folder.")
    found = {Path(file).relative_to(folder).with_suffix("").as_posix().casefold(): file for file in walk_photos(folder)}
    files = []
    for photo in photos:
        parts = Path(photo.casefold()).with_suffix("").parts
        tails = ("/".join(parts[start:]) for start in range(max(len(parts) - 1, 1)))
        if (file := next((found[tail] for tail in tails if tail in found), None)) is None:
            raise EdgekitError(f"{folder} has no mask for {photo}. Give it the same path and name, such as a PNG.")
        files.append(Path(file))
    return files


def _read_mask(file: Path, preprocessing: Preprocessing) -> Mask:
    """Bright or opaque is foreground, whether that is 1, 255 or 65535."""
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
            alpha = np.asarray(image.convert("RGBA"))[..., 3]
            values = alpha if alpha.min() < 255 else np.asarray(image.convert("F"))
    except OSError as error:
        raise EdgekitError(f"The mask {file} cannot be read: {first_line(error)}.") from error
    if 1 == values.min() < values.max() <= 3:
        raise EdgekitError(f"{file} looks like a trimap. A mask is black on the background and bright on the subject.")
    white = Image.fromarray(values > values.max() / 2)
    mask: Mask = prepare(white, preprocessing)[..., 0] > PAD_COLOUR[0]
    return mask
