"""Sources for torchvision's and transformers' models, and for a module from the user's own program."""

import hashlib
import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
import torchvision
from torch import nn

from edgekit.models.backbones import PRETRAINED, BuiltSource, SavedHead, Source
from edgekit.models.foreign.architectures import TORCHVISION
from edgekit.models.foreign.checkpoints import in_output_order
from edgekit.models.foreign.graphs import AS_GRAPH
from edgekit.models.foreign.modules import split_module
from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import EdgekitError, first_line

MODULE = "nn.Module:"
# Recipes hold only text, so a module goes by a name for as long as its program keeps it.
_modules: WeakValueDictionary[str, nn.Module] = WeakValueDictionary()


def model_name(model: str | Path | nn.Module) -> str:
    if not isinstance(model, nn.Module):
        return str(model)
    if isinstance(model, torch.jit.ScriptModule):
        raise EdgekitError("A TorchScript module cannot be taken apart. Pass the plain one, or export it to ONNX.")
    _modules[name := f"{MODULE}{type(model).__name__}:{_digest(model)}"] = model
    return name


def module_source(name: str) -> Source:
    if name not in _modules:
        raise EdgekitError(f"'{name}' was a module in a Python program. Pass it again, or name another model.")
    module = _modules[name]
    if hasattr(module, "base_model_prefix"):
        return _of_transformers(module, None)
    trained = getattr(module, "pretrained_cfg", {})  # timm's models say how they were pretrained
    return _built(module, type(module).__name__, {key: trained[key] for key in ("crop_pct",) if key in trained})


def torchvision_source(plain: Source) -> Source:
    """`plain` has all but the means to build it."""
    name = plain.name.removeprefix(TORCHVISION)

    def build(shape: Shape) -> tuple[nn.Module, SavedHead | None]:
        try:
            with torch.random.fork_rng(devices=[]):
                model = torchvision.models.get_model(name, weights="DEFAULT" if plain.weights == PRETRAINED else None)
        except (OSError, RuntimeError) as error:
            raise EdgekitError(
                f"Cannot download the weights of {plain.name} ({first_line(error)}). Check the network, or name a file."
            ) from error
        model.load_state_dict(plain.tensors or {}, strict=False)
        return split_module(model, shape)[0], plain.head

    sized = replace(plain, recorded={**plain.recorded, "fixed_input_size": True}, fixed_shape=(224, 224))
    return BuiltSource(**vars(sized if name.startswith(("vit_", "maxvit_")) else plain), build=build)


@cache
def transformers_source(name: str) -> Source:
    """By its name on huggingface.co, or by the folder that `save_pretrained` wrote."""
    try:
        import transformers
    except ImportError as error:
        raise EdgekitError(
            f'{name} seems to be a transformers model, which needs: pip install ".[transformers]"'
        ) from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            model, loading = transformers.AutoModelForImageClassification.from_pretrained(
                name, output_loading_info=True, trust_remote_code=False
            )
    except (OSError, ValueError, RuntimeError) as error:
        raise EdgekitError(f"{name} does not load as a transformers image classifier: {first_line(error)}") from error
    if lost := [key for key in loading["missing_keys"] if "classifier" not in key]:
        raise EdgekitError(f"The weights of {name} lack '{lost[0]}', so they do not fit its config.json.")
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:  # many save the model alone
        processor = None
    source = _of_transformers(model, processor)
    return replace(source, classes=None) if loading["missing_keys"] else source


def _of_transformers(model: Any, processor: Any) -> Source:
    config, recorded, side = model.config, {}, getattr(model.config, "image_size", 224)
    if processor is not None:
        size = (getattr(processor, "do_center_crop", False) and processor.crop_size) or processor.size
        side = size.get("height") or size.get("shortest_edge") or side
        recorded = {"mean": processor.image_mean, "std": processor.image_std} if processor.do_normalize else {}
    shape = (side, side) if isinstance(side, int) else (side[0], side[1])
    source = _built(model, config.model_type, {**recorded, "input_size": (3, *shape)})
    is_fixed = hasattr(config, "patch_size") and hasattr(config, "num_attention_heads")
    return replace(source, classes=in_output_order(config.id2label), fixed_shape=shape if is_fixed else None)


def _built(module: nn.Module, name: str, recorded: dict[str, Any]) -> BuiltSource:
    recorded = {**recorded, "fixed_input_size": True}  # nothing says that it takes other sizes than the one asked for
    return BuiltSource(
        AS_GRAPH + name, PRETRAINED, recorded=recorded, build=partial(split_module, module), key=_digest(module)
    )


def _digest(module: nn.Module) -> str:
    digest = hashlib.sha256(repr(module).encode())
    for value in module.state_dict().values():
        digest.update(value.detach().cpu().float().contiguous().numpy())
    return digest.hexdigest()[:16]
