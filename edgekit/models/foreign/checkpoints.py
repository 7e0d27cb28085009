"""Reading a checkpoint as people save them, without running any code that it names."""

import json
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from edgekit.runtime.errors import EdgekitError, first_line

Tensors = dict[str, Tensor]
_DEEPEST = 3
_CLASS_KEYS = ("label_names", "classes", "class_names", "class_to_idx", "idx_to_class", "id2label")
_INPUT_KEYS = ("mean", "std", "input_size", "crop_pct")


class SavedWeights(NamedTuple):
    file: Path
    entries: dict[str, Tensors]  # by the key that each was saved under; a moving average comes first
    classes: list[str] | None
    architecture: str | None  # these two come from a config.json of timm's
    recorded: dict[str, Any]


class _Inert:
    """Stands in for every class and function that a pickle names."""

    state: Any = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_checkpoint(file: Path) -> SavedWeights:
    content, config = _content(file), saved_config(file)
    entries: dict[str, Tensors] = {}
    for key, tensors in sorted(_state_dicts(content, "", 0), key=lambda entry: not is_average(entry[0])):
        if not any(_are_equal(tensors, other) for other in entries.values()):
            entries[key] = tensors
    if not entries:
        raise EdgekitError(f"{file} holds no model's weights. Save them with torch.save(model.state_dict(), FILE).")
    trained, architecture = config.get("pretrained_cfg") or {}, config.get("architecture")
    return SavedWeights(
        file=file,
        entries=entries,
        classes=_class_names(config) or _class_names(content),
        architecture=f"{architecture}.{trained['tag']}" if architecture and trained.get("tag") else architecture,
        recorded={key: trained[key] for key in _INPUT_KEYS if key in trained},
    )


def is_average(key: str) -> bool:
    return "ema" in key.lower().replace(".", "_").split("_")


def saved_config(weights: Path) -> dict[str, Any]:
    """The config.json beside the weights, or nothing."""
    path = weights.with_name("config.json")
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise EdgekitError(f"{path} is not a JSON object ({first_line(error)}). Fix or remove it.") from error


def in_output_order(names: Any) -> list[str] | None:
    """From a list of classes, or from a dict between them and their outputs' numbers."""
    if isinstance(names, Mapping):
        by_name = all(isinstance(value, int) for value in names.values())
        numbered = {str(value if by_name else key): key if by_name else value for key, value in names.items()}
        names = [numbered.get(str(number)) for number in range(len(names))]
    is_usable = isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names)
    return list(map(str, names)) if is_usable else None


def _class_names(record: Any) -> list[str] | None:
    keys = _CLASS_KEYS if isinstance(record, Mapping) else ()
    return next(filter(None, (in_output_order(record.get(key)) for key in keys)), None)


def _content(file: Path) -> Any:
    try:
        if file.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(file)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
        stand_ins: Any = [(type("Inert", (_Inert,), {}), name) for name in named]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # each file format raises its own kinds
        if "TorchScript" in str(error):
            raise EdgekitError(
                f"{file} is a TorchScript program. Save its state_dict, or export it to ONNX."
            ) from error
        raise EdgekitError(f"{file} is damaged, or is no checkpoint of PyTorch's and no ONNX file.") from error


def _state_dicts(content: Any, key: str, depth: int) -> Iterator[tuple[str, Tensors]]:
    content = dict(_of_pickled_module(content, "")) if isinstance(content, _Inert) else content
    if not isinstance(content, Mapping) or depth > _DEEPEST:
        return
    # torch.compile may have wrapped any part of the model.
    tensors = {str(name).replace("_orig_mod.", ""): v for name, v in content.items() if isinstance(v, Tensor)}
    if any(name.endswith("weight") and value.ndim > 1 for name, value in tensors.items()):
        yield key, tensors
    for name, value in content.items():
        yield from _state_dicts(value, f"{key}.{name}".lstrip("."), depth + 1)


def _of_pickled_module(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """What `state_dict` would give for a model that was saved whole."""
    state = module.state if isinstance(module, _Inert) and isinstance(module.state, dict) else {}
    yield from ((prefix + name, v) for kind in ("_parameters", "_buffers") for name, v in state.get(kind, {}).items())
    for name, child in state.get("_modules", {}).items():
        yield from _of_pickled_module(child, f"{prefix}{name}.")


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and all(torch.equal(value, second[name]) for name, value in first.items())
