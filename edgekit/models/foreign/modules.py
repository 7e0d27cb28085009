"""Any torch module as a backbone: its features are what enters its last linear layer."""

from collections.abc import Mapping
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from edgekit.models.backbones import SavedHead
from edgekit.runtime.arrays import Shape


class ModuleBackbone(nn.Module):
    """Offers the two halves that timm's models have. The second only hands over what the first has computed."""

    def __init__(self, module: nn.Module, head_name: str | None) -> None:
        super().__init__()
        self.module, self._head_name = module, head_name
        self._pending: list[Tensor] = []

    def forward(self, images: Tensor) -> Tensor:
        if self._head_name is None:
            output = _first_tensor(self.module(images))
            return output if output.ndim == 2 else output.mean((2, 3) if output.ndim == 4 else 1)
        entering: list[Tensor] = []
        with self.module.get_submodule(self._head_name).register_forward_hook(lambda *call: entering.append(call[2])):
            self.module(images)
        return entering[-1]

    def forward_features(self, images: Tensor) -> Tensor:
        """The last feature map, or the last tokens."""
        unpooled: list[Tensor] = []

        def keep(_module: nn.Module, _inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and output.ndim > 2 and output[0, 0].numel() > 1:
                unpooled[:] = [output]

        with ExitStack() as hooks:
            for layer in self.module.modules():
                hooks.enter_context(layer.register_forward_hook(keep))
            self._pending = [self.forward(images)]
        return (unpooled or self._pending)[0]

    def forward_head(self, unpooled: Tensor) -> Tensor:
        return self._pending.pop()


def split_module(original: nn.Module, shape: Shape) -> tuple[ModuleBackbone, SavedHead]:
    """A copy without its last layer, and that layer. If it ends in none, its outputs serve as the features."""
    module = deepcopy(original.module if isinstance(original, nn.DataParallel) else original)
    module = getattr(module, "_orig_mod", module).cpu().float().eval().requires_grad_()
    images = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    calls: list[tuple[str, nn.Linear, Tensor]] = []
    with ExitStack() as hooks, torch.no_grad():
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(lambda *c, name=name: calls.append((name, c[0], c[2]))))
        output = _first_tensor(module(images))
    if calls and _follows_from(output, calls[-1][2]):
        name, layer, _ = calls[-1]
        module.set_submodule(name, nn.Identity())
        return ModuleBackbone(module, name), SavedHead.of(layer.weight, layer.bias)
    return ModuleBackbone(module, None), SavedHead.of(torch.eye(output.shape[-1 if output.ndim == 3 else 1]))


def _follows_from(output: Tensor, logits: Tensor) -> bool:
    forms = (logits, logits.softmax(-1), logits.log_softmax(-1), logits.sigmoid())
    is_alike = logits.ndim == 2 and logits.numel() == output.numel()
    return is_alike and any(torch.allclose(form.flatten(), output.flatten(), atol=1e-5) for form in forms)


def _first_tensor(output: Any) -> Tensor:
    while isinstance(output, Mapping | tuple | list):
        output = output.get("logits", next(iter(output.values()))) if isinstance(output, Mapping) else output[0]
    if not isinstance(output, Tensor):
        raise RuntimeError(f"it returns a {type(output).__name__}, and no tensor")
    return output
