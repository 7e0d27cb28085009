"""Where a model looks: Grad-CAM (Selvaraju et al., 2017)."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgekit.data.augment import as_images, resized
from edgekit.models.classifier import Classifier, as_maps
from edgekit.runtime.arrays import Floats, Indices, Pixels


def classifier_heat(model: Classifier, pixels: Pixels, classes: Indices) -> Floats:
    return grad_cam(model, pixels, classes, lambda unpooled: model.head(model.backbone.forward_head(unpooled)))


@torch.enable_grad()
def grad_cam(model: Classifier, pixels: Pixels, classes: Indices, scores: Callable[[Tensor], Tensor]) -> Floats:
    """From 0 to 1, [photos, rows, columns]. `scores` takes the backbone's unpooled features.

    It is empty for a model that gives no gradients.
    """
    if model.is_graph:
        return np.zeros((0, 1, 1), np.float32)
    device, backbone = model.head.weight.device, model.backbone
    images = model.normalise(resized(as_images(pixels, device), model.shape)).requires_grad_()
    # A class token's score does not depend on the last patch tokens, so take those that enter the last attention.
    norms = [module for name, module in backbone.named_modules() if name.endswith("norm1")]
    entering: list[Tensor] = []
    with norms[-1].register_forward_hook(lambda *call: entering.append(call[2])) if norms else nullcontext():
        unpooled = backbone.forward_features(images)
    watched = entering[-1] if unpooled.ndim == 3 and entering else unpooled
    (slopes,) = torch.autograd.grad(scores(unpooled)[range(len(pixels)), classes.tolist()].sum(), watched)
    heat = (as_maps(slopes, backbone).mean((2, 3), keepdim=True) * as_maps(watched, backbone)).sum(1).relu()
    return functional.normalize(heat.detach().flatten(1), torch.inf).view_as(heat).cpu().numpy()
