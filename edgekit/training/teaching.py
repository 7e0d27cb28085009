"""Fitting the teacher, and computing its outputs once for this and later runs."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import as_images, random_views, resized
from edgekit.data.cache import Chunks, cached, entry_path, fingerprint, is_whole
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_sample, with_rare_repeated
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.heads import fit_components, fit_discriminant
from edgekit.models.teacher import Teacher
from edgekit.progress import progress
from edgekit.runtime.arrays import Indices
from edgekit.runtime.notes import log
from edgekit.training.checkpoints import Checkpoint
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.inference import Forward, Loader, batches, fastest
from edgekit.training.loop import Epoch, Schedule, adamw, shuffled, train
from edgekit.training.teacher_plans import TeacherPlan, seconds_per_photo

_WEIGHTS = "tuned.safetensors"
_SHRINKAGE = 0.3
_PHOTOS_FOR_COMPONENTS, _PHOTOS_FOR_HEAD = 96, 20_000


class Lessons:
    """What a fitted teacher says about each row of the data, read from the cache."""

    def __init__(self, plan: TeacherPlan, entry: Path) -> None:
        self.plan, self._tuned = plan, safetensors.torch.load_file(entry / _WEIGHTS)
        self.features, self._maps = _read_rows(entry, "features"), _read_rows(entry, "maps")

    def logits(self, rows: Indices) -> Tensor:
        return functional.linear(self.features(rows), self._tuned["head.weight"], self._tuned["head.bias"])

    def answers(self, rows: Indices) -> Tensor:
        return torch.cat([self.logits(rows[start : start + 512]).argmax(1) for start in range(0, len(rows), 512)])

    def scores(self, rows: Indices, device: torch.device) -> Scores:
        with Compute(torch.device("cpu")).autocast():
            return Scores(*(read(rows).to(device) for read in (self.logits, self.features, self._maps)))

    def live_teacher(self, classes: list[str]) -> Teacher:
        return self._loaded(self.plan.classifier(classes))

    def classifier(self, classes: list[str]) -> Classifier:
        classifier = self.plan.classifier(classes)
        self._loaded(classifier)  # the teacher is made of its layers
        return classifier.eval()

    def _loaded(self, classifier: Classifier) -> Teacher:
        teacher = Teacher(classifier, tunes_whole=self.plan.views is not None)
        teacher.load_state_dict(self._tuned, strict=False)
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
            if is_whole(entry_path("teacher", self._key(option))):
                return option
            if teacher is None:
                teacher = plan.build(self.data.classes).to(self.device)
                pass_seconds = len(self.data.labels) * seconds_per_photo(teacher, self._compute)
            passes = 1.0 if plan.knows(self.data.classes) else option.passes(teacher)
            if is_whole(entry_path("tokens", self._tokens_key(option))):
                passes -= 2 / 3
            if pass_seconds * passes * (option.size / plan.size) ** 2 <= seconds:
                return option
        return None

    def teach(self, plan: TeacherPlan) -> Lessons:
        key = self._key(plan)
        if is_whole(entry_path("teacher", key)):
            log.info("Teacher: reusing its outputs from an earlier run")
        entry = cached("teacher", key, lambda: self._fit(plan))
        self._tuning_checkpoint(plan).discard()
        return Lessons(plan, entry)

    @property
    def _compute(self) -> Compute:
        return pick_compute(self.device, self.precision)

    def _key(self, plan: TeacherPlan) -> str:
        return fingerprint(plan.key, self.data.key, self.precision)

    def _tokens_key(self, plan: TeacherPlan) -> str:
        # No labels in here: another seed or split reuses the tokens.
        return fingerprint(plan.weights_key, self.data.pixels_key, self.precision)

    def _fit(self, plan: TeacherPlan) -> Chunks:
        data, teacher = self.data, plan.build(self.data.classes).to(self.device)
        load = self._tail_inputs(teacher, plan)
        needs_fitting = not plan.knows(data.classes)
        if needs_fitting and plan.tune_epochs:
            self._fine_tune(teacher, load, plan)

        some = np.random.default_rng(plan.seed).permutation(data.train)[:_PHOTOS_FOR_COMPONENTS]
        maps = torch.cat([maps for _, maps in batches(teacher.tail, load, some, self._compute)])
        fit_components(teacher.compress.cpu(), maps.permute(0, 2, 3, 1).flatten(0, 2))
        sample, kept, start = self._head_sample(), [], 0
        for features, maps in self._run("Teacher: outputs", self._fastest(teacher.tail, load), load):
            yield from _rows("features", features, torch.float32, not start)
            yield from _rows("maps", teacher.compressed(maps), torch.float16, not start)
            first, end = np.searchsorted(sample, [start, start + len(features)])
            kept.append(features[sample[first:end] - start])
            start += len(features)
        if needs_fitting and not (plan.views and plan.tune_epochs):
            fit_discriminant(teacher.head, torch.cat(kept), torch.from_numpy(data.labels[sample]), _SHRINKAGE)
        weights = teacher.cpu().state_dict().items()
        yield _WEIGHTS, safetensors.torch.save({n: v.contiguous() for n, v in weights if not n.startswith("trunk.")})

    def _head_sample(self) -> Indices:
        data = self.data
        return np.sort(balanced_sample(data.train, data.labels, max(_PHOTOS_FOR_HEAD, 4 * len(data.classes))))

    def _tuning_checkpoint(self, plan: TeacherPlan) -> Checkpoint:
        return Checkpoint(entry_path("tuning", self._key(plan)), "teacher")

    def _tail_inputs(self, teacher: Teacher, plan: TeacherPlan) -> Loader:
        """Images or, where the teacher has a frozen trunk, its cached tokens."""

        def load_images(rows: Indices) -> Tensor:
            return resized(as_images(self.data.pixels[rows], self.device), teacher.size)

        trunk = teacher.trunk
        if trunk is None:
            return load_images

        def build() -> Chunks:
            outputs = self._run("Teacher: frozen layers", self._fastest(trunk, load_images), load_images)
            for number, (tokens,) in enumerate(outputs):
                yield from _rows("tokens", tokens, torch.float16, not number)

        tokens = _read_rows(cached("tokens", self._tokens_key(plan), build), "tokens")
        return lambda rows: tokens(rows).to(self.device)

    def _fine_tune(self, teacher: Teacher, load: Loader, plan: TeacherPlan) -> None:
        """Trains the tail, starting from a closed-form head.

        This runs even where a probe would validate well: validation photos cut from the training
        folder share its scenes, and hide how badly a probe does on new ones.
        """
        rows, labels = with_rare_repeated(self.data.train, self.data.labels), torch.from_numpy(self.data.labels)

        def losses(batch: Indices, _: float) -> dict[str, Tensor]:
            if plan.views:
                inputs = random_views(as_images(self.data.pixels[batch], self.device), teacher.size, plan.views).images
            else:
                inputs = load(batch)
            logits, wanted = teacher.head(teacher.tail.tuning_features(inputs)), labels[batch].to(self.device)
            return {"ce": functional.cross_entropy(logits, wanted, label_smoothing=0 if plan.views else 0.1)}

        groups = [(teacher.tail.parameters(), plan.tune_lr), (teacher.head.parameters(), 2 * plan.tune_lr)]
        optimizer = adamw(groups, weight_decay=0.01, beta2=0.98)  # a short memory, for so few steps
        tuned, checkpoint, resumed = nn.ModuleList([teacher.tail, teacher.head]), self._tuning_checkpoint(plan), None
        if notes := checkpoint.notes():
            checkpoint.restore(tuned, optimizer)
            resumed = Epoch(**notes)
        else:
            torch.manual_seed(plan.seed)
            sample = self._head_sample()
            outputs = self._run("Teacher: linear probe", teacher.tail.tuning_features, load, sample)
            fit_discriminant(teacher.head, torch.cat([features for (features,) in outputs]), labels[sample], _SHRINKAGE)
        schedule = Schedule(plan.tune_epochs, plan.seed)
        for epoch in train(
            "Teacher: fine-tuning", tuned, losses, shuffled(rows, 32), optimizer, schedule, self._compute, resumed
        ):
            checkpoint.save(tuned, optimizer, asdict(epoch))

    def _fastest(self, module: nn.Module, load: Loader) -> Forward:
        # OpenVINO picks its own precision, so it is used only where the recipe leaves that open.
        return fastest(module, load(np.arange(2)), len(self.data.labels)) if self.precision == "auto" else module

    def _run(
        self, description: str, forward: Forward, load: Loader, rows: Indices | None = None
    ) -> Iterator[list[Tensor]]:
        rows = np.arange(len(self.data.labels)) if rows is None else rows
        with progress(description, len(rows)) as show:
            done = 0
            for outputs in batches(forward, load, rows, self._compute):
                done += len(outputs[0])
                show(done)
                yield outputs


def _rows(name: str, part: Tensor, dtype: torch.dtype, is_first: bool) -> Chunks:
    """A batch on its way to disk: tokens, maps and features need not fit in memory."""
    limit = torch.finfo(dtype).max
    values = part.detach().clamp(-limit, limit).to(dtype).numpy()
    yield name, values.tobytes()
    if is_first:
        yield f"{name}.json", json.dumps([values.dtype.name, values.shape[1:]]).encode()


def _read_rows(folder: Path, name: str) -> Loader:
    dtype, shape = json.loads((folder / f"{name}.json").read_bytes())
    stored = np.memmap(folder / name, dtype, "r").reshape(-1, *shape)
    return lambda rows: torch.from_numpy(stored[rows]).float()
