"""A run: the folder that `edgekit distill` writes. docs/formats.md describes it."""

import json
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from edgekit.data.augment import as_images
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_order, balanced_sample
from edgekit.methods import HEADS
from edgekit.methods.episodic import DeployedEncoder, FewShotModel
from edgekit.models.backbones import RANDOM, Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.runtime.arrays import Indices, Outputs, Pixels
from edgekit.runtime.documents import RUN_FILE, checked_file, reading
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.model import Model
from edgekit.runtime.photos import Preprocessing, prepared
from edgekit.runtime.runners.base import Runner
from edgekit.runtime.support import SUPPORT_FILE, Scorer, Support
from edgekit.runtime.unknown import UnknownRule
from edgekit.runtime.version import __version__
from edgekit.training.compute import pick_device
from edgekit.training.fewshot_metrics import as_metric
from edgekit.training.prototypes import classifier_support

RUN_FORMAT = 2
RUNS_FOLDER = Path("runs")
WEIGHTS, SAMPLE, SPLIT = "student.safetensors", "photos.safetensors", "split.json"
FINDINGS = "findings.json"
TRAIN_SAMPLE, VAL_SAMPLE = 640, 1000
Loaded = TypeVar("Loaded", bound=nn.Module)


@dataclass(frozen=True)
class Sample:
    """What export needs of the data. Any prefix of the training photos is class-balanced."""

    train_pixels: Pixels  # larger than the model's input
    val_pixels: Pixels  # as the model takes them
    val_labels: Indices

    @classmethod
    def of(cls, data: TrainingData, seed: int) -> "Sample":
        train = balanced_sample(data.train, data.labels, TRAIN_SAMPLE, seed)
        val = balanced_order(data.labels[data.val], seed)[:VAL_SAMPLE]
        return cls(data.pixels[train], data.val_pixels[val], data.labels[data.val[val]])


class TorchRunner(Runner):
    def __init__(self, model: Deployed, device: torch.device) -> None:
        self.engine = f"PyTorch {torch.__version__} on {device.type}"
        self._model, self._device = model.to(device), device

    def execute(self, pixels: Pixels) -> Outputs:
        with torch.no_grad():
            outputs = self._model(as_images(pixels, self._device).permute(0, 2, 3, 1))
        return Outputs.named({name: out.cpu().numpy() for name, out in zip(self._model.outputs, outputs, strict=True)})


class Run(Model):
    """A finished run. Its recipe is only a record, so later recipe schemas cannot lock it out."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path / RUN_FILE, "finished run", RUN_FORMAT) as document:
            self.classes = self.seen_classes = list(document["classes"])
            self.preprocessing = Preprocessing(**document["preprocessing"])
            self.architecture = str(document["architecture"])
            self.temperature = float(document["temperature"])
            self.unknown = UnknownRule.read(document["unknown"])
            self.flip = bool(document["flip"])
            self.metrics: dict[str, Any] = dict(document["metrics"])
            self._hashes: dict[str, str] = dict(document["files"])
            # Format 1 has none of these.
            self._source = Source(
                self.architecture, RANDOM, document.get("attention", "none"), document.get("pool", "auto")
            )
            self._few_shot: dict[str, Any] = document.get("few_shot") or {}
            self.budget: dict[str, Any] = dict(document.get("budget") or {})
            self._support: dict[str, Any] | None = document.get("support")
            self.graph_suffices = not self._few_shot
            if self._few_shot and not self._support:
                raise KeyError("support")
            self.id = self._hashes[WEIGHTS][:16]

    def classifier(self) -> Classifier:
        if self._few_shot:
            return self.few_shot_model().classifier
        return self._loaded(Classifier(self._source, self.preprocessing.size, len(self.classes)))

    def few_shot_model(self) -> FewShotModel:
        with reading(self.path / RUN_FILE, "finished run", RUN_FORMAT):
            settings = self._few_shot
            classifier = Classifier(self._source, self.preprocessing.size, settings["base_classes"])
            head = HEADS[settings["method"]](classifier.map_shape, SimpleNamespace(**settings["options"]))
            projection = settings["projection"] and nn.Linear(classifier.head.in_features, settings["projection"])
        return self._loaded(FewShotModel(classifier, head, projection))

    def deployed(self) -> Deployed:
        return (
            DeployedEncoder(self.few_shot_model()) if self._few_shot else Deployed(self.classifier(), self.temperature)
        )

    def open_encoder(self, threads: int = 0, plain: bool = False) -> Runner:
        if threads:
            torch.set_num_threads(threads)
        return TorchRunner(self.deployed(), pick_device("auto"))

    def open_scorer(self, threads: int = 0, plain: bool = False) -> Scorer:
        device = pick_device("auto")
        return Scorer(
            self.support, as_metric(self.few_shot_model().head.to(device), device) if self._few_shot else None
        )

    @cached_property
    def support(self) -> Support:
        if self._support:
            with reading(self.path / RUN_FILE, "finished run", RUN_FORMAT):
                return Support.load(self._file(SUPPORT_FILE), self._support)
        # Format 1 stores no prototypes and no labels of its training sample, so the model's answers serve.
        sample, encoder = self.sample(), self.open_encoder()
        probabilities, embeddings = encoder.run_all(prepared(sample.train_pixels, self.preprocessing))
        answers = probabilities.argmax(1)
        missing = np.setdiff1d(np.arange(len(self.classes)), answers)
        embeddings = np.concatenate([embeddings, embeddings[probabilities.argmax(0)[missing]]])
        return classifier_support(embeddings, np.concatenate([answers, missing]), encoder.run_all(sample.val_pixels))

    def sample(self) -> Sample:
        return Sample(**safetensors.numpy.load_file(self._file(SAMPLE)))

    def split(self) -> dict[str, list[str]]:
        """Paths of the `train` and `val` photos, relative to the data folder."""
        split: dict[str, list[str]] = json.loads(self._file(SPLIT).read_bytes())
        return split

    def findings(self) -> dict[str, Any]:
        return dict(json.loads(self._file(FINDINGS).read_bytes())) if FINDINGS in self._hashes else {}

    def _loaded(self, model: Loaded) -> Loaded:
        try:
            model.load_state_dict(safetensors.torch.load_file(self._file(WEIGHTS)))
        except RuntimeError as error:
            raise EdgekitError(f"The weights of {self.path} do not fit its {RUN_FILE}: {first_line(error)}") from error
        return model.eval()

    def _file(self, name: str) -> Path:
        return checked_file(self.path, name, self._hashes)


def newest_run() -> Path:
    finished = [path for path in RUNS_FOLDER.glob(f"*/{RUN_FILE}") if path.is_file()]
    if not finished:
        raise EdgekitError(f"There is no finished run under ./{RUNS_FOLDER}. Name one, or run `edgekit distill` first.")
    return max(finished, key=lambda path: path.stat().st_mtime_ns).parent


def library_versions(*libraries: str) -> dict[str, str]:
    return {"edgekit": __version__, **{library: version(library) for library in libraries}}
