"""What a fitted teacher says about each photo, kept in the cache."""

from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import to_device
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_sample, by_class
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.foreign.graphs import STORED_GRAPH
from edgekit.models.heads import SHRINKAGE, fit_discriminant
from edgekit.models.teacher import Teacher
from edgekit.runtime.arrays import Indices
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.training.compute import Compute
from edgekit.training.teacher.plans import TeacherPlan
from edgekit.training.tokens import read_rows

TUNED_WEIGHTS = "tuned.safetensors"
_SELF_TRAINING_SHARES = (0.3, 0.6, 0.85)  # the rest may be hard, or of no class at all
_PHOTOS_FOR_HEAD = 20_000


class TeacherOutputs:
    """`features`, `logits` and `scores` take rows of the data."""

    def __init__(self, plan: TeacherPlan, entry: Path, data: TrainingData) -> None:
        self.plan, self._tuned = plan, safetensors.torch.load_file(entry / TUNED_WEIGHTS)
        self._classes = data.classes
        self.features, self._maps = read_rows(entry, "features"), read_rows(entry, "maps")
        # The photos whose classes it knows: the training photos, and the unlabelled ones that it is sure of.
        self.known_rows = head_sample(data)
        self.known_labels = data.targets[self.known_rows]
        has_trained_head = plan.views and plan.tune_epochs and f"tail.{STORED_GRAPH}" not in self._tuned
        if not plan.knows(data.classes) and not has_trained_head:
            self._fit_head()
            if not data.is_multilabel:
                self._learn_from(np.random.default_rng(plan.seed).permutation(data.unlabelled)[:_PHOTOS_FOR_HEAD])

    def _fit_head(self) -> None:
        head = nn.Linear(*self._tuned["head.weight"].shape[::-1])
        fit_head(head, self.features(self.known_rows), self.known_labels)
        self._tuned |= head.state_dict(prefix="head.")

    def _learn_from(self, unlabelled: Indices) -> None:
        """Self-training: each round fits the head again, with more of each class's surest unlabelled photos."""
        rows, labels = self.known_rows, self.known_labels
        for share in _SELF_TRAINING_SHARES if len(unlabelled) else ():
            best = torch.cat([self.logits(part).topk(2).values for part in np.array_split(unlabelled, 20)])
            answers, leads = self.answers(unlabelled), (best[:, 0] - best[:, 1]).numpy()
            surest = [own[np.argsort(-leads[own])[: round(share * len(own))]] for own in by_class(answers)]
            self.known_rows = np.concatenate([rows, unlabelled[np.concatenate(surest)]])
            self.known_labels = np.concatenate([labels, answers[np.concatenate(surest)]])
            self._fit_head()

    def logits(self, rows: Indices) -> Tensor:
        return functional.linear(self.features(rows), self._tuned["head.weight"], self._tuned["head.bias"])

    def answers(self, rows: Indices) -> Indices:
        parts = np.array_split(rows, 1 + len(rows) // 512)
        return np.concatenate([TOP_CLASS.decide(self.logits(part).numpy()) for part in parts])

    def scores(self, rows: Indices, device: torch.device) -> Scores:
        with Compute(torch.device("cpu")).autocast():
            return Scores(*(to_device(read(rows), device) for read in (self.logits, self.features, self._maps)))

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
    fit_discriminant(head, features, torch.from_numpy(labels), SHRINKAGE)
