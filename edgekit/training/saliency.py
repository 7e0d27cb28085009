"""Foreground masks for RSaD, computed once and cached: from a folder, from ONNX models, or from the teacher."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional

from edgekit.data.augment import as_images
from edgekit.data.cache import Job, cached, fingerprint, in_batches
from edgekit.data.dataset import TrainingData
from edgekit.data.pixels import file_identity
from edgekit.models.classifier import Classifier
from edgekit.runtime.arrays import Flags, Floats, Indices, Pixels
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.files import walk_photos
from edgekit.runtime.inputs.photos import PAD_COLOUR, Preprocessing, prepare, prepare_many
from edgekit.settings.recipe import Recipe
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.inference import fastest, infer
from edgekit.training.teacher.plans import TeacherPlan

# Takes positions among the training photos, and returns their masks: [photos, side, side].
Masks = Callable[[Indices], Flags]

_FOCUS = 20  # how sharply the patches most like the whole photo lead
_ROUNDS = 4


def foreground_masks(data: TrainingData, recipe: Recipe, teacher: TeacherPlan | None, device: torch.device) -> Pixels:
    """0 or 1 for each pixel of each training photo, [photos, side, side, 1]."""
    paths, side = [data.files[row] for row in data.train], data.pixels.shape[1]
    models = [Path(model) for model in recipe.masks.models]
    stored = replace(data.preprocessing, size=side, margin=0.0)
    origin: object
    if recipe.masks.folder:
        files = _mask_files(Path(recipe.masks.folder).expanduser(), data.paths(data.train))
        origin, makers = [file_identity(file) for file in files], [partial(_file_masks, files, stored)]
    elif models:
        origin, makers = list(map(file_identity, models)), [partial(_model_masks, m, paths, stored) for m in models]
    elif teacher is not None:
        compute = pick_compute(device, recipe.train.precision)
        origin, makers = teacher.weights_key, [partial(_teacher_masks, teacher, paths, stored, compute)]
    else:
        raise EdgekitError("RSaD needs masks. Name a teacher, or set masks.folder or masks.models.")

    def plan_jobs() -> list[Job]:
        sources = [make() for make in makers]

        def job(rows: Indices) -> dict[str, bytes]:
            masks = np.logical_or.reduce([masks_of(rows) for masks_of in sources])
            return {"masks": (masks | ~masks.any((1, 2), keepdims=True)).tobytes()}  # an empty one keeps all

        return in_batches(job, len(paths), 16)

    entry = cached("masks", fingerprint(data.pixels_key, data.train.tolist(), origin), "Foreground masks", plan_jobs)
    return np.memmap(entry / "masks", np.uint8, "r", shape=(len(paths), side, side, 1))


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


def _teacher_masks(plan: TeacherPlan, paths: Sequence[str], stored: Preprocessing, compute: Compute) -> Masks:
    classifier = plan.classifier(["foreground"]).to(compute.device).eval()
    example = torch.zeros(2, 3, classifier.size, classifier.size, dtype=torch.uint8, device=compute.device)
    extract = fastest(_Extract(classifier), example, len(paths))

    def masks(rows: Indices) -> Flags:
        pixels = np.stack(list(_decoded([paths[row] for row in rows], replace(stored, size=classifier.size))))
        return _enlarged(salience(*infer(extract, as_images(pixels, compute.device), compute)), stored.size) > 0

    return masks


class _Extract(torch.nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier.extract(images)


def _model_masks(file: Path, paths: Sequence[str], stored: Preprocessing) -> Masks:
    """As U2-Net and BASNet are run: scaled by the photo's own maximum, and stretched to 0..1 before the threshold."""
    import onnxruntime

    with _blaming(file):
        session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
        (entry,) = session.get_inputs()
        preprocessing = replace(stored, size=entry.shape[3] if isinstance(entry.shape[3], int) else 320)

    def mask(pixels: Pixels) -> Flags:
        image = (pixels / max(int(pixels.max()), 1) - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
        with _blaming(file):
            answer = session.run(None, {entry.name: image.transpose(2, 0, 1)[None].astype(np.float32)})[0]
            scores = torch.from_numpy(answer).reshape(1, 1, *answer.shape[-2:])
        return (_enlarged(scores, stored.size) >= float(scores.min() + scores.max()) / 2).squeeze(0)

    return lambda rows: np.stack([mask(pixels) for pixels in _decoded([paths[row] for row in rows], preprocessing)])


@contextmanager
def _blaming(model: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime raises its own kinds
        raise EdgekitError(
            f"{model} is no saliency model from [1, 3, size, size] to one map: {first_line(error)}"
        ) from error


def _file_masks(files: Sequence[Path], stored: Preprocessing) -> Masks:
    return lambda rows: np.stack([_read_mask(files[row], stored) for row in rows])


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


def _read_mask(file: Path, preprocessing: Preprocessing) -> Flags:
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
    mask: Flags = prepare(white, preprocessing)[..., 0] > PAD_COLOUR[0]
    return mask
