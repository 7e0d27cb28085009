"""Opening a run."""

import json
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from edgekit.data.augment import as_images
from edgekit.data.sample import Sample
from edgekit.data.sides import Sides
from edgekit.models.backbones import PRETRAINED, BuiltSource, SavedHead, Source
from edgekit.models.classifier import Classifier, Deployed
from edgekit.models.sources import find_source, stored_source
from edgekit.runs.document import RUN_FORMAT, RunDocument
from edgekit.runtime.arrays import Outputs, Pixels
from edgekit.runtime.engines.base import DEFAULT_OPTIONS, EngineOptions, Runner
from edgekit.runtime.errors import EdgekitError, first_line, look_up
from edgekit.runtime.inputs.photos import prepared
from edgekit.runtime.model import Model
from edgekit.runtime.scoring.decision import decision_for
from edgekit.runtime.scoring.support import SUPPORT_FILE, Scorer, Support
from edgekit.runtime.storage.documents import RUN_FILE, checked_file, is_run, reading
from edgekit.tasks import TASKS
from edgekit.tasks.base import Task
from edgekit.tasks.classification.prototypes import classifier_support
from edgekit.tasks.fewshot.metrics import as_metric
from edgekit.tasks.head_update import HeadUpdate
from edgekit.training.compute import pick_device
from edgekit.training.teacher.plans import TrainedModel

RUNS_FOLDER = Path("runs")
WEIGHTS, SAMPLE, SPLIT = "student.safetensors", "photos.safetensors", "split.json"
DIAGNOSTICS, HEAD_UPDATE = "findings.json", "head-update.safetensors"
SIDES = "sides.json"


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
        self.document = document = RunDocument.read(self.path)
        self.classes = self.seen_classes = document.classes
        self.preprocessing, self.unknown = document.preprocessing, document.unknown
        self._task_type = look_up("task", document.task, TASKS)
        self.decision = decision_for(document.task, self.classes, document.thresholds)
        self.has_prototype_classes = self._task_type.has_prototype_classes
        self.id = document.files.get(WEIGHTS, "")[:16]

    def task(self) -> Task:
        """A fresh copy of the trained model, on the CPU."""
        document = self.document
        source = stored_source(document.architecture, document.attention, document.pool, self._file(WEIGHTS))
        with self._reading():
            task = self._task_type.restored(source, self.preprocessing.shape, len(self.classes), document.task_settings)
        try:
            task.model.load_state_dict(safetensors.torch.load_file(self._file(WEIGHTS)))
        except RuntimeError as error:
            raise EdgekitError(f"The weights of {self.path} do not fit its {RUN_FILE}: {first_line(error)}") from error
        task.model.eval()
        return task

    def as_teacher(self) -> TrainedModel:
        return TrainedModel(
            name=f"{self.document.architecture} (a run)",
            weights_key=self.id,
            shape=self.preprocessing.shape,
            classes=[] if self.has_prototype_classes else self.classes,
            load=self._held_out_classifier,
        )

    def _held_out_classifier(self) -> Classifier:
        """Without what the validation photos taught it, so that they can still judge it."""
        classifier, temperature = self.task().classifier, self.document.temperature
        if update := self.head_update():
            classifier.head.weight.data -= temperature * torch.from_numpy(update.weight)
            classifier.head.bias.data -= temperature * torch.from_numpy(update.bias)
        return classifier

    def as_source(self) -> Source:
        """As the start of another student."""
        classifier = self._held_out_classifier()
        head = None if self.has_prototype_classes else SavedHead.of(classifier.head.weight, classifier.head.bias)
        source, normalise = classifier.source, classifier.normalise
        statistics = {"mean": normalise.mean / 255, "std": 1 / (255 * normalise.scale)}
        return BuiltSource(
            source.name,
            PRETRAINED,
            source.attention,
            source.pool,
            recorded=source.recorded | {name: values.flatten().tolist() for name, values in statistics.items()},
            fixed_shape=classifier.shape if source.config.fixed_input_size else None,
            build=lambda _: (deepcopy(classifier.backbone), head),
            classes=self.classes,
            key=self.id,
        )

    def learned_photos(self) -> set[str]:
        sides = self.sides() if SIDES in self.document.files else Sides()
        return {*sides.train, *(sides.val if HEAD_UPDATE in self.document.files else ())}

    def sides(self) -> Sides:
        """Formats 1 and 2 know their photos only by path."""
        if SIDES in self.document.files:
            return Sides(**json.loads(self._file(SIDES).read_bytes()))
        return Sides(*(dict.fromkeys(self.split()[side], "") for side in ("train", "val")))

    def open_encoder(self, options: EngineOptions = DEFAULT_OPTIONS) -> Runner:
        if options.accelerator:
            raise EdgekitError(f"--accelerator goes with a bundle, and {self.path} is a run. Export it first.")
        if options.threads:
            torch.set_num_threads(options.threads)
        return TorchRunner(self.task().deployed(self.document.temperature), pick_device("auto"))

    def open_scorer(self, options: EngineOptions = DEFAULT_OPTIONS) -> Scorer:
        head, device = self.task().score_graph() if self.has_prototype_classes else None, pick_device("auto")
        return Scorer(self.support, as_metric(head.to(device), device) if head else None)

    @cached_property
    def support(self) -> Support:
        if self.document.support:
            with self._reading():
                return Support.load(self._file(SUPPORT_FILE), self.document.support)
        # Format 1 stores no prototypes and no labels of its training sample, so the model's answers serve.
        sample, encoder = self.sample(), self.open_encoder()
        probabilities, embeddings = encoder.run_all(prepared(sample.train_pixels, self.preprocessing))
        answers = self.decision.decide(probabilities)
        missing = np.setdiff1d(np.arange(len(self.classes)), answers)
        embeddings = np.concatenate([embeddings, embeddings[probabilities.argmax(0)[missing]]])
        return classifier_support(embeddings, np.concatenate([answers, missing]), encoder.run_all(sample.val_pixels))

    def sample(self) -> Sample:
        return Sample(**safetensors.numpy.load_file(self._file(SAMPLE)))

    def head_update(self) -> HeadUpdate | None:
        """What the weights owe to the validation photos, if anything."""
        is_stored = HEAD_UPDATE in self.document.files
        return HeadUpdate(**safetensors.numpy.load_file(self._file(HEAD_UPDATE))) if is_stored else None

    def split(self) -> dict[str, list[str]]:
        """Paths of the `train` and `val` photos, relative to the data folder."""
        split: dict[str, list[str]] = json.loads(self._file(SPLIT).read_bytes())
        return split

    def diagnostics(self) -> dict[str, Any]:
        """What was stored for the report. Format 1 has none."""
        return dict(json.loads(self._file(DIAGNOSTICS).read_bytes())) if DIAGNOSTICS in self.document.files else {}

    def _reading(self) -> AbstractContextManager[object]:
        return reading(self.path / RUN_FILE, "finished run", RUN_FORMAT)

    def _file(self, name: str) -> Path:
        return checked_file(self.path, name, self.document.files)


def newest_run() -> Path:
    finished = [path for path in RUNS_FOLDER.glob(f"*/{RUN_FILE}") if path.is_file()]
    if not finished:
        raise EdgekitError(f"There is no finished run under ./{RUNS_FOLDER}. Name one, or run `edgekit distill` first.")
    return max(finished, key=lambda path: path.stat().st_mtime_ns).parent


def find_student(model: str, weights: str, attention: str, pool: str) -> Source:
    return Run(model).as_source() if is_run(Path(model)) else find_source("student", model, weights, attention, pool)
