"""Where a model comes from, and timm's models without their classifier."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from huggingface_hub import constants as hub
from torch import Tensor, nn

from edgekit.models import paper_backbones  # noqa: F401  Registers them.
from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.storage.documents import sha256
from edgekit.settings.sizes import Size, as_shape, spelled

PRETRAINED, RANDOM = "pretrained", "random"

# People set this to a huge number to mean "never", but the hub's client crashes beyond 2**31 ms.
hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 2**31 // 1000)


class SavedHead(NamedTuple):
    """The last layer that a model came with."""

    weight: Tensor  # [outputs, features]
    bias: Tensor

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None = None) -> "SavedHead":
        weight = weight.detach().flatten(1).float()
        return cls(weight, torch.zeros(len(weight)) if bias is None else bias.detach().float())


@dataclass(frozen=True)
class Source:
    """A timm architecture, and where its weights come from: `PRETRAINED`, `RANDOM` or a file."""

    name: str
    weights: str
    attention: str = "none"
    pool: str = "auto"
    variant: str = ""  # which of several ways to read the file this is
    tensors: dict[str, Tensor] | None = field(default=None, repr=False)  # the backbone's, if they have been read
    head: SavedHead | None = field(default=None, repr=False)
    classes: list[str] | None = None  # of the head's outputs, if the file names them
    recorded: dict[str, Any] = field(default_factory=dict)  # what the file says about its input, in timm's words
    fixed_shape: Shape | None = None  # the only input that it takes

    @cached_property
    def weights_key(self) -> str:
        """Stands for the weights, wherever their file lies."""
        return self.weights if self.weights in (PRETRAINED, RANDOM) else sha256(Path(self.weights)) + self.variant

    @property
    def patch_size(self) -> int | None:
        found = re.search(r"patch(\d+)", self.name) if timm.is_model(self.name) else None
        return int(found.group(1)) if found and int(found.group(1)) >= 8 else None

    def shape_step(self, side: int) -> int | None:
        """What both sides of a wide or tall input must be multiples of. None if the model may take only squares."""
        if self.config.fixed_input_size:
            return None if self.fixed_shape else self.patch_size
        return 16 if side % 32 else 32

    @property
    def config(self) -> Any:
        """How the weights were trained."""
        usual = timm.models.get_pretrained_cfg(self.name) if timm.is_model(self.name) else None
        return replace(usual or timm.models.PretrainedCfg(), **self.recorded)

    @property
    def own_shape(self) -> Shape:
        height, width = self.fixed_shape or self.config.input_size[1:]
        return height, width

    def backbone(self, shape: Shape) -> nn.Module:
        """Maps normalised images to pooled features."""
        return create_backbone(self, shape)

    def saved_head(self, shape: Shape) -> SavedHead | None:
        return self.head


@dataclass(frozen=True, kw_only=True)
class BuiltSource(Source):
    """A model that something other than timm builds."""

    build: Callable[[Shape], tuple[nn.Module, SavedHead | None]] = field(repr=False)
    key: str = ""  # stands for weights that have no file

    @cached_property
    def weights_key(self) -> str:
        return self.key or super().weights_key

    def backbone(self, shape: Shape) -> nn.Module:
        return self.build(shape)[0]

    def saved_head(self, shape: Shape) -> SavedHead | None:
        return self.build(shape)[1]


def create_backbone(source: Source, size: Size) -> nn.Module:
    shape, is_file = as_shape(size), source.weights not in (PRETRAINED, RANDOM)
    options: dict[str, Any] = {"num_classes": 0}
    if source.config.fixed_input_size:
        options["img_size"] = shape[0] if shape[0] == shape[1] else shape
    if is_file:  # given the file, timm also translates the names that the model's authors use
        weights = {"state_dict": dict(source.tensors)} if source.tensors else {"file": source.weights}
        options["pretrained_cfg_overlay"] = {**weights, "custom_load": False}
    try:
        with torch.random.fork_rng(devices=[]):
            backbone = timm.create_model(source.name, source.weights != RANDOM, **options)
    except Exception as error:  # the hub, the file formats and timm each raise their own kinds
        origin = source.weights if is_file else f"{source.weights} weights"
        raise EdgekitError(
            f"Cannot load {source.name} at {spelled(shape)} px with {origin}: {first_line(error).rstrip('.')}. "
            "Check the network, or name a matching file with "
            "--set student.weights=FILE or --set teacher.weights=FILE."
        ) from error
    if is_file and not source.tensors:
        _refuse_partial_load(backbone, timm.create_model(source.name, False, **options), source)
    channels_last: nn.Module = backbone.to(memory_format=torch.channels_last)
    return channels_last


def _refuse_partial_load(loaded: nn.Module, fresh: nn.Module, source: Source) -> None:
    """timm skips layers that a file lacks. Both models start from one seed, so those layers are equal."""
    for (name, weight), initial in zip(loaded.named_parameters(), fresh.parameters(), strict=True):
        if weight.ndim > 1 and weight.std() > 0 and torch.equal(weight, initial):
            raise EdgekitError(f"{source.weights} has no '{name}', so it does not hold {source.name}'s weights.")
