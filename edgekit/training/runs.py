"""A run: the folder that `edgekit distill` writes. docs/formats.md describes it."""

import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch
import yaml

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.data.outputs import staged
from edgekit.data.splits import balanced_order
from edgekit.models.backbones import RANDOM, Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.arrays import Indices, Outputs, Pixels
from edgekit.runtime.documents import RUN_FILE, checked_file, hash_files, reading, write_json
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.photos import Preprocessing
from edgekit.runtime.runners import Runner
from edgekit.runtime.version import __version__
from edgekit.settings.recipe import Recipe
from edgekit.training.compute import Compute, pick_device
from edgekit.training.metrics import fit_temperature, top1, unknown_threshold, validation_logits

RUN_FORMAT = 1
RUNS_FOLDER = Path("runs")
_WEIGHTS, _SAMPLE, _SPLIT, _RECIPE = "student.safetensors", "photos.safetensors", "split.json", "recipe.yaml"
_TRAIN_SAMPLE, _VAL_SAMPLE = 640, 1000
_NOTICE = """\
This folder is an edgekit run. It contains photos: photos.safetensors holds the pixels of a sample of the
training and validation photos, and split.json names them all. Share a bundle (`edgekit export`), not this.
"""


@dataclass(frozen=True)
class Sample:
    """What export needs of the data. Any prefix of the training photos is class-balanced."""

    train_pixels: Pixels  # larger than the model's input
    val_pixels: Pixels  # as the model takes them
    val_labels: Indices

    @classmethod
    def of(cls, data: TrainingData, seed: int) -> "Sample":
        train = data.train[balanced_order(data.labels[data.train], seed)[:_TRAIN_SAMPLE]]
        val = balanced_order(data.labels[data.val], seed)[:_VAL_SAMPLE]
        return cls(data.pixels[train], data.val_pixels[val], data.labels[data.val[val]])


class TorchRunner(Runner):
    def __init__(self, model: Deployed, device: torch.device) -> None:
        self.engine = f"PyTorch {torch.__version__} on {device.type}"
        self._model, self._device = model.to(device), device

    def execute(self, pixels: Pixels) -> Outputs:
        with torch.no_grad():
            outputs = self._model(as_images(pixels, self._device).permute(0, 2, 3, 1))
        return Outputs(*(output.cpu().numpy() for output in outputs))


class Run:
    """A finished run. Its recipe is only a record, so later recipe schemas cannot lock it out."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path / RUN_FILE, "finished run", RUN_FORMAT) as document:
            self.classes: list[str] = list(document["classes"])
            self.preprocessing = Preprocessing(**document["preprocessing"])
            self.architecture = str(document["architecture"])
            self.temperature = float(document["temperature"])
            self.unknown_below = float(document["unknown"]["threshold"])
            self.flip = bool(document["flip"])
            self.metrics: dict[str, Any] = dict(document["metrics"])
            self._hashes: dict[str, str] = dict(document["files"])
            self.id = self._hashes[_WEIGHTS][:16]

    def classifier(self) -> Classifier:
        weights = safetensors.torch.load_file(self._file(_WEIGHTS))
        try:
            model = Classifier(Source(self.architecture, RANDOM), self.preprocessing.size, len(self.classes))
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise EdgekitError(f"The weights of {self.path} do not fit its {RUN_FILE}: {first_line(error)}") from error
        return model.eval()

    def deployed(self) -> Deployed:
        return Deployed(self.classifier(), self.temperature)

    def open_runner(self, threads: int = 0) -> Runner:
        if threads:
            torch.set_num_threads(threads)
        return TorchRunner(self.deployed(), pick_device("auto"))

    def sample(self) -> Sample:
        return Sample(**safetensors.numpy.load_file(self._file(_SAMPLE)))

    def split(self) -> dict[str, list[str]]:
        """Paths of the `train` and `val` photos, relative to the data folder."""
        split: dict[str, list[str]] = json.loads(self._file(_SPLIT).read_bytes())
        return split

    def _file(self, name: str) -> Path:
        return checked_file(self.path, name, self._hashes)


def newest_run() -> Path:
    finished = [path for path in RUNS_FOLDER.glob(f"*/{RUN_FILE}") if path.is_file()]
    if not finished:
        raise EdgekitError(f"There is no finished run under ./{RUNS_FOLDER}. Name one, or run `edgekit distill` first.")
    return max(finished, key=lambda path: path.stat().st_mtime_ns).parent


def library_versions(*libraries: str) -> dict[str, str]:
    return {"edgekit": __version__, **{library: version(library) for library in libraries}}


def save_run(out: Path, student: Classifier, data: TrainingData, recipe: Recipe, metrics: dict[str, Any]) -> None:
    """Fits the temperature and the `unknown` threshold on the validation photos, and writes the run."""
    device = next(student.parameters()).device
    logits = validation_logits(student, data, Compute(device))
    labels = torch.from_numpy(data.labels[data.val])
    temperature = fit_temperature(logits, labels)
    confidences = (logits / temperature).softmax(1).amax(1)
    with staged(out, RUN_FILE) as folder:
        weights = {name: tensor.cpu().contiguous() for name, tensor in student.state_dict().items()}
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(weights))
        (folder / _SAMPLE).write_bytes(safetensors.numpy.save(vars(Sample.of(data, recipe.seed))))
        (folder / _RECIPE).write_text(yaml.safe_dump(recipe.model_dump(), sort_keys=False), "utf-8")
        (folder / "NOTICE.txt").write_text(_NOTICE, "utf-8")
        split = {"train": [data.paths[row] for row in data.train], "val": [data.paths[row] for row in data.val]}
        write_json(folder / _SPLIT, {**split, "unreadable": list(data.unreadable)})
        document = {
            "format": RUN_FORMAT,
            "architecture": student.source.name,
            "classes": data.classes,
            "preprocessing": asdict(recipe.preprocessing),
            "flip": recipe.augment.flip,
            "temperature": temperature,
            "unknown": {"score": "confidence", "threshold": unknown_threshold(confidences.numpy())},
            "metrics": {**metrics, "val_top1": top1(logits, labels), "val_count": len(labels)},
            "versions": library_versions("torch", "timm"),
            "files": hash_files(folder),
        }
        write_json(folder / RUN_FILE, document)
