"""What a fitted teacher says about each photo, kept in the cache."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_sample
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.heads import fit_discriminant
from edgekit.models.teacher import Teacher
from edgekit.runtime.arrays import Indices
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.training.compute import Compute
from edgekit.training.inference import Loader
from edgekit.training.teacher.plans import TeacherPlan

TUNED_WEIGHTS = "tuned.safetensors"
_SHRINKAGE = 0.3
_PHOTOS_FOR_HEAD = 20_000


class TeacherOutputs:
    """`features`, `logits` and `scores` take rows of the data."""

    def __init__(self, plan: TeacherPlan, entry: Path, data: TrainingData) -> None:
        self.plan, self._tuned = plan, safetensors.torch.load_file(entry / TUNED_WEIGHTS)
        self._classes = data.classes
        self.features, self._maps = read_rows(entry, "features"), read_rows(entry, "maps")
        if not plan.knows(data.classes) and not (plan.views and plan.tune_epochs):
            head, rows = nn.Linear(*self._tuned["head.weight"].shape[::-1]), head_sample(data)
            fit_head(head, self.features(rows), data.labels[rows])
            self._tuned |= head.state_dict(prefix="head.")

    def logits(self, rows: Indices) -> Tensor:
        return functional.linear(self.features(rows), self._tuned["head.weight"], self._tuned["head.bias"])

    def answers(self, rows: Indices) -> Indices:
        parts = np.array_split(rows, 1 + len(rows) // 512)
        return np.concatenate([TOP_CLASS.decide(self.logits(part).numpy()) for part in parts])

    def scores(self, rows: Indices, device: torch.device) -> Scores:
        with Compute(torch.device("cpu")).autocast():
            return Scores(*(read(rows).to(device) for read in (self.logits, self.features, self._maps)))

    def live_teacher(self) -> Teacher:
        return self._loaded(self.plan.classifier(self._classes))

    @cached_property
    def classifier(self) -> Classifier:
        classifier = self.plan.classifier(self._classes)
        self._loaded(classifier)  # the teacher is made of its layers
        return classifier.eval()

    def _loaded(self, classifier: Classifier) -> Teacher:
        teacher = Teacher(classifier, tunes_whole=self.plan.views is not None)
        teacher.load_state_dict(self._tuned, strict=False)
        return teacher.requires_grad_(False)


def head_sample(data: TrainingData) -> Indices:
    return np.sort(balanced_sample(data.train, data.labels, max(_PHOTOS_FOR_HEAD, 4 * len(data.classes))))


def fit_head(head: nn.Linear, features: Tensor, labels: Indices) -> None:
    fit_discriminant(head, features, torch.from_numpy(labels), _SHRINKAGE)


def as_chunk(name: str, batch: Tensor, dtype: torch.dtype, rows: Indices) -> dict[str, bytes]:
    """A batch on its way to disk: tokens, maps and features need not fit in memory."""
    limit = torch.finfo(dtype).max
    values = batch.detach().clamp(-limit, limit).to(dtype).numpy()
    layout = {f"{name}.json": json.dumps([values.dtype.name, values.shape[1:]]).encode()} if rows[0] == 0 else {}
    return {name: values.tobytes(), **layout}


def read_rows(folder: Path, name: str) -> Loader:
    dtype, shape = json.loads((folder / f"{name}.json").read_bytes())
    stored = np.memmap(folder / name, dtype, "r").reshape(-1, *shape)
    return lambda rows: torch.from_numpy(stored[rows]).float()
