"""Where a model looks: Grad-CAM (Selvaraju et al., 2017)."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from edgekit.data.augment import as_images, resized
from edgekit.methods.episodic import FewShotModel
from edgekit.models.classifier import Classifier, as_maps
from edgekit.runtime.arrays import Floats, Indices, Pixels

_HOT = np.array([[0, 0, 60], [120, 20, 130], [240, 90, 30], [255, 240, 120]])


def classifier_heat(model: Classifier, pixels: Pixels, classes: Indices) -> Floats:
    return _grad_cam(model, pixels, classes, lambda unpooled: model.head(model.backbone.forward_head(unpooled)))


def few_shot_heat(model: FewShotModel, prototypes: Floats, pixels: Pixels, classes: Indices) -> Floats:
    def scores(unpooled: Tensor) -> Tensor:
        result: Tensor = model.head(model.embed_unpooled(unpooled), torch.from_numpy(prototypes).to(unpooled))
        return result

    return _grad_cam(model.classifier, pixels, classes, scores)


def overlaid(pixels: Pixels, heat: Floats) -> Pixels:
    """One photo, dimmed where the heat is low."""
    level = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))
    colours = np.stack([np.interp(level, np.linspace(0, 1, len(_HOT)), channel) for channel in _HOT.T], -1)
    blend: Pixels = (0.55 * pixels + 0.45 * colours).astype(np.uint8)
    return blend


@torch.enable_grad()
def _grad_cam(model: Classifier, pixels: Pixels, classes: Indices, scores: Callable[[Tensor], Tensor]) -> Floats:
    """From 0 to 1, [photos, rows, columns]."""
    device, backbone = model.head.weight.device, model.backbone
    images = model.normalise(resized(as_images(pixels, device), model.size)).requires_grad_()
    # A class token's score does not depend on the last patch tokens, so take those that enter the last attention.
    norms = [module for name, module in backbone.named_modules() if name.endswith("norm1")]
    entering: list[Tensor] = []
    with norms[-1].register_forward_hook(lambda *call: entering.append(call[2])) if norms else nullcontext():
        unpooled = backbone.forward_features(images)
    watched = entering[-1] if unpooled.ndim == 3 and entering else unpooled
    (slopes,) = torch.autograd.grad(scores(unpooled)[range(len(pixels)), classes.tolist()].sum(), watched)
    heat = (as_maps(slopes, backbone).mean((2, 3), keepdim=True) * as_maps(watched, backbone)).sum(1).relu()
    return functional.normalize(heat.detach().flatten(1), torch.inf).view_as(heat).cpu().numpy()
