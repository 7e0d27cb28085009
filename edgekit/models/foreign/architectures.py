"""Finding the architectures that a checkpoint's tensors fit, among timm's and torchvision's."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch import nn

from edgekit.models.backbones import SavedHead
from edgekit.models.foreign.checkpoints import SavedWeights, Tensors, is_average
from edgekit.progress import progress

TORCHVISION = "torchvision/"
_HEAD_HOLDERS = {"head", "classifier"}  # these may also hold layers of the backbone
_FAMILY_LIKENESS = 0.6  # the share of one member's layer names that a checkpoint of any other member has


class Fit(NamedTuple):
    architecture: str
    entry: str  # the key and the prefix under which the tensors were found
    tensors: Tensors  # the backbone's
    head: SavedHead | None
    side: int | None  # of the input, where the tensors show that it is not the architecture's usual one


class _Skeleton(NamedTuple):
    shapes: dict[str, torch.Size]  # of the backbone's tensors
    patch: int | None
    prefix_tokens: int


def torchvision_names() -> list[str]:
    # These two change their input in a way that depends on how they were first loaded.
    names = set(torchvision.models.list_models(torchvision.models)) - {"googlenet", "inception_v3"}
    return [TORCHVISION + name for name in sorted(names)]


def fits_of(architecture: str, saved: SavedWeights) -> list[Fit]:
    """One for each copy of that model in the checkpoint."""
    skeleton = _skeleton(architecture)
    fits = [fit for key in saved.entries if skeleton for fit in _fits(architecture, skeleton, key, saved.entries[key])]
    return sorted(fits, key=lambda fit: not is_average(fit.entry))


def search(saved: SavedWeights) -> list[Fit]:
    """The plainest name comes first. Others with the same tensors may compute something else, such as other padding."""
    names = _candidates({name for tensors in saved.entries.values() for name in tensors})
    fits: list[Fit] = []
    with progress("Finding the architecture", len(names)) as show:
        for done, name in enumerate(names):
            if not fits or _numbers(fits[0].architecture) <= _numbers(name):
                fits += fits_of(name, saved)
            show(done)
    return fits


def _numbers(name: str) -> set[str]:
    return set(re.findall(r"\d+", name))


def _candidates(keys: set[str]) -> list[str]:
    """Building all would take minutes, so one member speaks for each family with the same first layer."""
    patterns = {_pattern(key).split(".", depth)[-1] for key in keys for depth in range(4)}
    families: dict[tuple[str, str], list[str]] = {}
    for name in sorted(timm.list_models(), key=len):
        first = getattr(timm.models.get_pretrained_cfg(name), "first_conv", None)
        if not isinstance(first, str) or _pattern(f"{first}.weight") in patterns:
            families.setdefault((timm.models.model_entrypoint(name).__module__, str(first)), []).append(name)
    for name in sorted(torchvision_names(), key=len):
        builder = torchvision.models.get_model_builder(name.removeprefix(TORCHVISION))
        families.setdefault((builder.__module__, ""), []).append(name)

    def is_alike(name: str) -> bool:
        own = {_pattern(key) for key in skeleton.shapes} if (skeleton := _skeleton(name)) else set()
        return len(own & patterns) >= _FAMILY_LIKENESS * len(own)

    names = [name for members in families.values() if is_alike(members[0]) for name in members]
    return sorted(names, key=lambda name: (name.startswith(TORCHVISION), len(name)))


def _pattern(key: str) -> str:
    return re.sub(r"\d+", "", key)


@cache
def _skeleton(architecture: str) -> _Skeleton | None:
    for device in ("meta", "cpu"):  # a few models compute with their tensors while they are built
        with suppress(RuntimeError, TypeError), torch.device(device), warnings.catch_warnings(action="ignore"):
            model = _without_head(architecture)
            shapes = {key: v.shape for key, v in model.state_dict().items() if not key.endswith("num_batches_tracked")}
            patch = getattr(getattr(model, "patch_embed", None), "patch_size", [None])[0]
            prefix_tokens = 0 if getattr(model, "no_embed_class", False) else getattr(model, "num_prefix_tokens", 0)
            return _Skeleton(shapes, patch, prefix_tokens)
    return None


def _without_head(architecture: str) -> Any:
    with torch.random.fork_rng(devices=[]):
        if not architecture.startswith(TORCHVISION):
            return timm.create_model(architecture, num_classes=0)
        model = torchvision.models.get_model(architecture.removeprefix(TORCHVISION))
    for name in [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)][-1:]:
        model.set_submodule(name, nn.Identity())
    return model


def _fits(architecture: str, skeleton: _Skeleton, key: str, saved: Tensors) -> Iterator[Fit]:
    shapes, anchor = skeleton.shapes, max(skeleton.shapes, key=len)
    for prefix in (name.removesuffix(anchor) for name in saved if f".{name}".endswith(f".{anchor}")):
        own = {name.removeprefix(prefix): value for name, value in saved.items() if name.startswith(prefix)}
        differing = {name for name, shape in shapes.items() if name not in own or own[name].shape != shape}
        side = _side_of(own["pos_embed"], skeleton) if differing == {"pos_embed"} and "pos_embed" in own else None
        rest = {name: value for name, value in own.items() if name not in shapes and value.is_floating_point()}
        # A ResNet-34 has all the tensors of a ResNet-18, and more in the same stages.
        is_larger = {name.split(".")[0] for name in rest} & ({name.split(".")[0] for name in shapes} - _HEAD_HOLDERS)
        if (side or not differing) and not is_larger:
            rest = rest or {name: value for name, value in saved.items() if not name.startswith(prefix)}
            entry = f"{key}.{prefix}".strip(".")
            yield Fit(architecture, entry, {name: own[name] for name in shapes}, _head_in(rest), side)


def _side_of(positions: torch.Tensor, skeleton: _Skeleton) -> int | None:
    """A ViT that trained at another size has another number of positions."""
    if positions.ndim != 3 or positions.shape[2] != skeleton.shapes["pos_embed"][-1] or not skeleton.patch:
        return None
    patches = positions.shape[1] - skeleton.prefix_tokens
    return math.isqrt(patches) * skeleton.patch if math.isqrt(patches) ** 2 == patches else None


def _head_in(rest: Tensors) -> SavedHead | None:
    """Only a single linear layer, since a checkpoint does not record what lies between several."""
    matrices = [name for name, value in rest.items() if name.endswith("weight") and value.ndim > 1]
    if len(matrices) != 1 or any(name.endswith("running_mean") for name in rest):
        return None
    return SavedHead.of(rest[matrices[0]], rest.get(matrices[0].removesuffix("weight") + "bias"))
