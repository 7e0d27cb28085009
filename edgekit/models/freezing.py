"""Leaving parts of a pretrained backbone as they are."""

import torch
from torch import Tensor, nn

from edgekit.settings.sizes import Size, as_shape


def is_depthwise(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels


def freeze_until_stride(backbone: nn.Module, size: Size, stride: int) -> None:
    """Freezes the layers that run before the feature maps get smaller than `size / stride`.

    For a model without maps, such as a ViT, that is at most its patch embedding.
    """
    reached = False

    def note(module: nn.Module, _: object, output: object) -> None:
        nonlocal reached
        is_early_map = (
            isinstance(output, Tensor) and output.ndim == 4 and max(output.shape[2:]) >= max(as_shape(size)) // stride
        )
        reached = reached or not is_early_map
        if not reached:
            module.requires_grad_(False)

    layers = [m for m in backbone.modules() if next(m.parameters(recurse=False), None) is not None]
    if not layers:
        return
    hooks = [layer.register_forward_hook(note) for layer in layers if layer is not backbone]
    with torch.no_grad():
        backbone.eval()(torch.zeros(1, 3, *as_shape(size), device=next(backbone.parameters()).device))
    for hook in hooks:
        hook.remove()


def freeze_depthwise(backbone: nn.Module) -> None:
    """These filters are generic, and on a CPU their gradients take a quarter of a training step."""
    for module in filter(is_depthwise, backbone.modules()):
        module.requires_grad_(False)


def freeze_batch_norms(backbone: nn.Module) -> None:
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.requires_grad_(False)


def start_training(model: nn.Module) -> None:
    """Training mode, except that a frozen batch norm keeps its statistics too."""
    model.train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.requires_grad:
            module.eval()
