"""timm models without their classifier, from the hub or from a local file."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from edgekit.models import paper_backbones  # noqa: F401  Registers them.
from edgekit.runtime.errors import EdgekitError, first_line, suggestion
from edgekit.runtime.storage.documents import sha256
from edgekit.settings.sizes import Size, as_shape, spelled

PRETRAINED, RANDOM = "pretrained", "random"
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


@dataclass(frozen=True)
class Source:
    """A timm architecture, and where its weights come from: `PRETRAINED`, `RANDOM` or a file."""

    name: str
    weights: str
    attention: str = "none"
    pool: str = "auto"

    @property
    def weights_key(self) -> str:
        """Stands for the weights, wherever their file lies."""
        return self.weights if self.weights in (PRETRAINED, RANDOM) else sha256(Path(self.weights))

    @property
    def patch_size(self) -> int | None:
        found = re.search(r"patch(\d+)", self.name)
        return int(found.group(1)) if found and int(found.group(1)) >= 8 else None

    def shape_step(self, side: int) -> int | None:
        """What both sides of a wide or tall input must be multiples of. None if the model may take only squares."""
        if self.config.fixed_input_size:
            return self.patch_size
        return 16 if side % 32 else 32

    @property
    def config(self) -> Any:
        """timm's record of how the weights were trained."""
        return timm.models.get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()


def find_source(role: str, model: str, weights: str, attention: str = "none", pool: str = "auto") -> Source:
    """Checks the names before any slow work. `model` may itself be a weights file."""
    if model.endswith(_WEIGHT_SUFFIXES) or Path(model).is_file():
        model, weights = _architecture_of(Path(model), role), model
    name = model.removeprefix("timm/")
    if weights not in (PRETRAINED, RANDOM) and not Path(weights).is_file():
        raise EdgekitError(f"There is no weights file {weights} for the {role}. Check the path.")
    if not timm.is_model(name):
        advice = suggestion(name, timm.list_models()) or "`timm.list_models()` has the names."
        raise EdgekitError(f"The {role} '{model}' is no timm model and no weights file. {advice}")
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        advice = suggestion(name, timm.list_pretrained(f"{name.partition('.')[0]}.*"))
        raise EdgekitError(f"timm has no weights called '{name}'. {advice}") from None
    return Source(name, weights, attention, pool)


def create_backbone(source: Source, size: Size) -> nn.Module:
    """Maps normalised images to pooled features."""
    shape = as_shape(size)
    options: dict[str, Any] = {"num_classes": 0}
    if source.config.fixed_input_size:
        options["img_size"] = shape[0] if shape[0] == shape[1] else shape
    if source.weights not in (PRETRAINED, RANDOM):
        options["pretrained_cfg_overlay"] = {"file": source.weights, "custom_load": False}
    try:
        with torch.random.fork_rng(devices=[]):
            backbone = timm.create_model(source.name, source.weights != RANDOM, **options)
    except Exception as error:  # the hub, the file formats and timm each raise their own kinds
        origin = f"{source.weights} weights" if source.weights in (PRETRAINED, RANDOM) else source.weights
        raise EdgekitError(
            f"Cannot load {source.name} at {spelled(shape)} px with {origin}: {first_line(error).rstrip('.')}. "
            "Check the network, or name a matching file with "
            "--set student.weights=FILE or --set teacher.weights=FILE."
        ) from error
    if source.weights not in (PRETRAINED, RANDOM):
        _refuse_partial_load(backbone, timm.create_model(source.name, False, **options), source)
    channels_last: nn.Module = backbone.to(memory_format=torch.channels_last)
    return channels_last


def _refuse_partial_load(loaded: nn.Module, fresh: nn.Module, source: Source) -> None:
    """timm skips layers that a file lacks. Both models start from one seed, so those layers are equal."""
    for (name, weight), initial in zip(loaded.named_parameters(), fresh.parameters(), strict=True):
        if weight.ndim > 1 and weight.std() > 0 and torch.equal(weight, initial):
            raise EdgekitError(f"{source.weights} has no '{name}', so it does not hold {source.name}'s weights.")


def saved_config(weights: Path) -> dict[str, Any]:
    """The config.json that timm saves beside weights, or nothing."""
    path = weights.with_name("config.json")
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise EdgekitError(f"{path} is not a JSON object ({first_line(error)}). Fix or remove it.") from error


def _architecture_of(file: Path, role: str) -> str:
    """From the saved config, or from a file named after its model."""
    if not file.is_file():
        raise EdgekitError(f"There is no weights file {file} for the {role}. Check the path.")
    if "architecture" in (config := saved_config(file)):
        tag = config.get("pretrained_cfg", {}).get("tag")
        return f"{config['architecture']}.{tag}" if tag else str(config["architecture"])
    if timm.is_model(file.stem):
        return file.stem
    raise EdgekitError(f"{file} does not say which model it is for. Use --{role} TIMM_NAME --set {role}.weights={file}")
