"""Fitting the teacher, and computing its outputs once for this and later runs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import as_images, random_views, resized
from edgekit.data.cache import cached, entry_path, fingerprint
from edgekit.data.dataset import TrainingData
from edgekit.models.classifier import Scores
from edgekit.models.heads import fit_components, fit_discriminant
from edgekit.models.teacher import Teacher
from edgekit.progress import log, progress
from edgekit.runtime.arrays import Indices
from edgekit.runtime.documents import write_json
from edgekit.training.compute import pick_compute
from edgekit.training.inference import Forward, Loader, batches, fastest
from edgekit.training.loop import Schedule, adamw, shuffled, train
from edgekit.training.teacher_plans import TeacherPlan, seconds_per_photo

_OUTPUTS, _WEIGHTS = "outputs.safetensors", "tuned.safetensors"
_SHRINKAGE = 0.3
_PHOTOS_FOR_COMPONENTS = 96


class Lessons:
    """What a fitted teacher says about each row of the data, read from the cache."""

    def __init__(self, plan: TeacherPlan, entry: Path) -> None:
        self.plan, self._entry = plan, entry
        outputs = safetensors.torch.load_file(entry / _OUTPUTS)
        self.logits, self.features = outputs["logits"], outputs["features"]
        self._maps = _read_rows(entry)

    def scores(self, rows: Indices, device: torch.device) -> Scores:
        parts = self.logits[rows], self.features[rows], self._maps(rows)
        return Scores(*(part.to(device) for part in parts))

    def live_teacher(self, classes: list[str]) -> Teacher:
        teacher = self.plan.build(classes)
        teacher.load_state_dict(safetensors.torch.load_file(self._entry / _WEIGHTS), strict=False)
        return teacher.requires_grad_(False)


@dataclass(frozen=True)
class Classroom:
    """Where and on what a teacher is fitted."""

    data: TrainingData
    device: torch.device
    precision: str

    def affordable(self, plan: TeacherPlan, seconds: float) -> TeacherPlan | None:
        """The best form of the plan that is cached, or takes at most `seconds`."""
        teacher, pass_seconds = None, 0.0
        for option in plan.cheaper():
            if entry_path("teacher", self._key(option)).is_dir():
                return option
            if teacher is None:
                teacher = plan.build(self.data.classes).to(self.device)
                compute = pick_compute(self.device, self.precision, teacher)
                pass_seconds = len(self.data.labels) * seconds_per_photo(teacher, compute)
            passes = 1.0 if plan.knows(self.data.classes) else option.passes(teacher)
            if entry_path("tokens", self._tokens_key(option)).is_dir():
                passes -= 2 / 3
            if pass_seconds * passes * (option.size / plan.size) ** 2 <= seconds:
                return option
        return None

    def teach(self, plan: TeacherPlan) -> Lessons:
        key = self._key(plan)
        if entry_path("teacher", key).is_dir():
            log.info("Teacher: reusing its outputs from an earlier run")
        return Lessons(plan, cached("teacher", key, lambda folder: self._fit(plan, folder)))

    def _key(self, plan: TeacherPlan) -> str:
        return fingerprint(plan.key, self.data.key, self.precision)

    def _tokens_key(self, plan: TeacherPlan) -> str:
        # No labels in here: another seed or split reuses the tokens.
        return fingerprint(plan.weights_key, self.data.pixels_key, self.precision)

    def _fit(self, plan: TeacherPlan, folder: Path) -> None:
        data, teacher = self.data, plan.build(self.data.classes).to(self.device)
        load = self._tail_inputs(teacher, plan)
        needs_fitting = not plan.knows(data.classes)
        if needs_fitting and plan.tune_epochs:
            self._fine_tune(teacher, load, plan)

        some = np.random.default_rng(plan.seed).permutation(data.train)[:_PHOTOS_FOR_COMPONENTS]
        compute = pick_compute(self.device, self.precision, teacher)
        maps = torch.cat([maps for _, maps in batches(teacher.tail, load, some, compute)])
        fit_components(teacher.compress.cpu(), maps.permute(0, 2, 3, 1).flatten(0, 2))
        feature_batches = []

        def compressed_maps() -> Iterator[Tensor]:
            for features, maps in self._run("Teacher: outputs", teacher, self._fastest(teacher.tail, load), load):
                feature_batches.append(features)
                yield teacher.compressed(maps).detach()

        _write_rows(folder, compressed_maps())
        features = torch.cat(feature_batches)
        if needs_fitting and not (plan.views and plan.tune_epochs):
            fit_discriminant(teacher.head, features[data.train], torch.from_numpy(data.labels[data.train]), _SHRINKAGE)
        outputs = {"logits": teacher.cpu().head(features).detach(), "features": features}
        (folder / _OUTPUTS).write_bytes(safetensors.torch.save(outputs))
        tuned = {
            name: value.contiguous() for name, value in teacher.state_dict().items() if not name.startswith("trunk.")
        }
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(tuned))

    def _tail_inputs(self, teacher: Teacher, plan: TeacherPlan) -> Loader:
        """Images or, where the teacher has a frozen trunk, its cached tokens."""

        def load_images(rows: Indices) -> Tensor:
            return resized(as_images(self.data.pixels[rows], self.device), teacher.size)

        trunk = teacher.trunk
        if trunk is None:
            return load_images

        def build(folder: Path) -> None:
            outputs = self._run("Teacher: frozen layers", teacher, self._fastest(trunk, load_images), load_images)
            _write_rows(folder, (tokens for (tokens,) in outputs))

        tokens = _read_rows(cached("tokens", self._tokens_key(plan), build))
        return lambda rows: tokens(rows).to(self.device)

    def _fine_tune(self, teacher: Teacher, load: Loader, plan: TeacherPlan) -> None:
        """Trains the tail, starting from a closed-form head.

        This runs even where a probe would validate well: validation photos cut from the training
        folder share its scenes, and hide how badly a probe does on new ones.
        """
        rows, labels = self.data.train, torch.from_numpy(self.data.labels)

        def losses(batch: Indices, _: float) -> dict[str, Tensor]:
            if plan.views:
                inputs = random_views(as_images(self.data.pixels[batch], self.device), teacher.size, plan.views).images
            else:
                inputs = load(batch)
            logits, wanted = teacher.head(teacher.tail.tuning_features(inputs)), labels[batch].to(self.device)
            return {"ce": functional.cross_entropy(logits, wanted, label_smoothing=0 if plan.views else 0.1)}

        torch.manual_seed(plan.seed)
        outputs = self._run("Teacher: linear probe", teacher, teacher.tail.tuning_features, load, rows)
        fit_discriminant(teacher.head, torch.cat([features for (features,) in outputs]), labels[rows], _SHRINKAGE)
        groups = [(teacher.tail.parameters(), plan.tune_lr), (teacher.head.parameters(), 2 * plan.tune_lr)]
        optimizer = adamw(groups, weight_decay=0.01, beta2=0.98)  # a short memory, for so few steps
        schedule = Schedule(plan.tune_epochs, plan.seed)
        compute = pick_compute(self.device, self.precision, teacher)
        list(train("Teacher: fine-tuning", teacher, losses, shuffled(rows, 32), optimizer, schedule, compute))

    def _fastest(self, module: nn.Module, load: Loader) -> Forward:
        # OpenVINO picks its own precision, so it is used only where the recipe leaves that open.
        return fastest(module, load(np.arange(2)), len(self.data.labels)) if self.precision == "auto" else module

    def _run(
        self, description: str, teacher: Teacher, forward: Forward, load: Loader, rows: Indices | None = None
    ) -> Iterator[list[Tensor]]:
        rows = np.arange(len(self.data.labels)) if rows is None else rows
        with progress(description, len(rows)) as show:
            done = 0
            for outputs in batches(forward, load, rows, pick_compute(self.device, self.precision, teacher)):
                done += len(outputs[0])
                show(done)
                yield outputs


def _write_rows(folder: Path, parts: Iterator[Tensor]) -> None:
    """Streams batches to disk as FP16: tokens and maps need not fit in memory."""
    limit = torch.finfo(torch.float16).max
    with (folder / "rows").open("wb") as file:
        for part in parts:
            file.write(part.clamp(-limit, limit).half().numpy().tobytes())
    write_json(folder / "shape.json", part.shape[1:])


def _read_rows(folder: Path) -> Loader:
    shape = json.loads((folder / "shape.json").read_bytes())
    stored = np.memmap(folder / "rows", np.float16, "r").reshape(-1, *shape)
    return lambda rows: torch.from_numpy(stored[rows]).float()
