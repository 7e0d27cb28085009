"""From what a user gives as a model to where it comes from. Names are checked before any slow work."""

from dataclasses import replace
from pathlib import Path

import safetensors
import timm

from edgekit.models.backbones import PRETRAINED, RANDOM, Source
from edgekit.models.foreign.architectures import TORCHVISION, Fit, fits_of, search, torchvision_names
from edgekit.models.foreign.checkpoints import SavedWeights, read_checkpoint, saved_config
from edgekit.models.foreign.graphs import AS_GRAPH, STORED_GRAPH, graph_source
from edgekit.models.foreign.libraries import MODULE, module_source, torchvision_source, transformers_source
from edgekit.models.foreign.onnx_files import onnx_sources
from edgekit.runtime.errors import EdgekitError, suggestion
from edgekit.runtime.logs import log
from edgekit.runtime.storage.documents import MANIFEST

_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
_OTHER_FORMATS = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), "a Keras model"),
    **dict.fromkeys((".engine", ".plan", ".trt"), "a TensorRT engine"),
    **dict.fromkeys((".mlmodel", ".mlpackage"), "a Core ML model"),
    **dict.fromkeys((".pkl", ".joblib"), "a Python pickle"),
    ".pb": "a TensorFlow graph",
    ".tflite": "a LiteRT model",
    ".xml": "an OpenVINO model",
    ".pt2": "a torch.export program",
}


def find_source(role: str, model: str, weights: str, attention: str = "none", pool: str = "auto") -> Source:
    return find_sources(role, model, weights, attention, pool)[0]


def find_sources(role: str, model: str, weights: str, attention: str = "none", pool: str = "auto") -> list[Source]:
    """All the ways to read it, the likeliest first. Only photos can tell which is right."""
    sources = _sources(role, model, weights)
    if (attention, pool) != ("none", "auto") and not timm.is_model(sources[0].name):
        raise EdgekitError(f"Only timm's models take {role}.attention and {role}.pool. Leave those out.")
    return [replace(source, attention=attention, pool=pool) for source in sources]


def stored_source(architecture: str, attention: str, pool: str, weights: Path) -> Source:
    """Builds the model whose weights a run has stored."""
    if architecture.startswith(AS_GRAPH):
        with safetensors.safe_open(weights, "np") as stored:
            return graph_source(architecture, stored.get_tensor(STORED_GRAPH).tobytes())
    return _buildable(Source(architecture, RANDOM, attention, pool))


def _sources(role: str, model: str, weights: str) -> list[Source]:
    path, suffix = Path(model).expanduser(), Path(model).suffix.lower()
    if model.startswith(MODULE):
        return [module_source(model)]
    if suffix in _OTHER_FORMATS:
        raise EdgekitError(f"{model} is {_OTHER_FORMATS[suffix]}. Export the model to ONNX, and name that file.")
    if path.is_dir():
        return _in_folder(role, path)
    if path.is_file() or suffix in (*_WEIGHT_SUFFIXES, ".onnx"):
        return _in_file(role, path, None)
    name = model.removeprefix("timm/")
    if name.count("/") == 1 and not name.startswith((TORCHVISION, ".", "/")) and not path.parent.is_dir():
        return [transformers_source(name)]
    _check_name(role, name)
    return (
        [_buildable(Source(name, weights))] if weights in (PRETRAINED, RANDOM) else _in_file(role, Path(weights), name)
    )


def _check_name(role: str, name: str) -> None:
    if name in torchvision_names():
        return
    if not timm.is_model(name):
        advice = suggestion(name, timm.list_models() + torchvision_names()) or "`timm.list_models()` has the names."
        raise EdgekitError(f"The {role} '{name}' is no model's name, and no file or folder. {advice}")
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        advice = suggestion(name, timm.list_pretrained(f"{name.partition('.')[0]}.*"))
        raise EdgekitError(f"timm has no weights called '{name}'. {advice}") from None


def _buildable(source: Source) -> Source:
    return torchvision_source(source) if source.name.startswith(TORCHVISION) else source


def _in_folder(role: str, folder: Path) -> list[Source]:
    if (folder / MANIFEST).exists():
        raise EdgekitError(f"{folder} is a bundle. For the {role}, name the run that it came from.")
    if "model_type" in saved_config(folder / "weights"):
        return [transformers_source(str(folder))]
    for file in (folder / name for name in ("model.safetensors", "pytorch_model.bin") if (folder / name).is_file()):
        return _in_file(role, file, None)
    raise EdgekitError(f"{folder} is no finished run, and holds no model of timm's or transformers'. Name a file.")


def _in_file(role: str, file: Path, architecture: str | None) -> list[Source]:
    if not file.is_file():
        raise EdgekitError(f"There is no weights file {file} for the {role}. Check the path.")
    if file.suffix.lower() == ".onnx":
        return onnx_sources(file)
    if architecture is None and file.stem in ("model", "pytorch_model") and "model_type" in saved_config(file):
        return [transformers_source(str(file.parent))]
    saved = read_checkpoint(file)
    if architecture := architecture or saved.architecture:
        _check_name(role, architecture)
    name = architecture or (file.stem if timm.is_model(file.stem) else None)
    fits = fits_of(name, saved) if name else []
    if not fits and architecture is None and (fits := search(saved)):
        log.info("%s fits the architecture %s", file, " or ".join(dict.fromkeys(fit.architecture for fit in fits)))
    if fits:
        return [_of_fit(fit, saved) for fit in fits]
    if name and timm.is_model(name):  # timm may know other names for its tensors
        return [Source(name, str(file), recorded=saved.recorded)]
    raise EdgekitError(
        f"The tensors in {file} fit no architecture of {name or 'timm or torchvision'}. "
        "Export the model to ONNX and name that file or, from Python, pass the module itself."
    )


def _of_fit(fit: Fit, saved: SavedWeights) -> Source:
    return _buildable(
        Source(
            fit.architecture,
            str(saved.file),
            variant=fit.entry,
            tensors=fit.tensors,
            head=fit.head,
            classes=saved.classes,
            recorded=saved.recorded | ({"input_size": (3, fit.side, fit.side)} if fit.side else {}),
        )
    )
