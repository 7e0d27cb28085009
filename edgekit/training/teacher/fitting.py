"""Fitting the teacher, and computing its outputs once for this and later runs."""

from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import as_images, random_views, resized
from edgekit.data.cache import Job, cached, entry_path, fingerprint, in_batches, is_whole
from edgekit.data.dataset import TrainingData
from edgekit.data.splits import with_rare_repeated
from edgekit.models.classifier import placed
from edgekit.models.heads import fit_components
from edgekit.models.teacher import Teacher
from edgekit.runtime.arrays import Indices
from edgekit.runtime.logs import log
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.inference import Forward, Loader, apply, batch_size, fastest, infer
from edgekit.training.loop import Schedule, adamw, shuffled, train
from edgekit.training.teacher.outputs import TUNED_WEIGHTS, TeacherOutputs, as_chunk, fit_head, head_sample, read_rows
from edgekit.training.teacher.plans import TeacherPlan, seconds_per_photo

_PHOTOS_FOR_COMPONENTS = 96


@dataclass(frozen=True)
class TeacherFitting:
    """Fits teachers to one data set."""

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
                teacher = placed(plan.build(self.data.classes), self.device)
                pass_seconds = len(self.data.labels) * seconds_per_photo(teacher, self._compute)
            passes = 1.0 if plan.knows(self.data.classes) else option.passes(teacher)
            if is_whole(entry_path("tokens", self._tokens_key(option))):
                passes -= 2 / 3
            if pass_seconds * passes * (option.size / plan.size) ** 2 <= seconds:
                return option
        return None

    def fit(self, plan: TeacherPlan) -> TeacherOutputs:
        key = self._key(plan)
        if is_whole(entry_path("teacher", key)):
            log.info("Teacher: reusing its outputs from an earlier run")
        entry = cached("teacher", key, "Teacher: outputs", lambda: self._output_jobs(plan))
        self._tuning_checkpoint(plan).discard()
        return TeacherOutputs(plan, entry, self.data)

    def untuned_features(self, plan: TeacherPlan, rows: Indices) -> Tensor:
        """Unlike a tuned teacher's, they owe nothing to the labels of these photos."""
        teacher = placed(plan.build(self.data.classes), self.device)
        return apply(teacher.tail, self._tail_inputs(teacher, plan), rows, self._compute)

    @property
    def _compute(self) -> Compute:
        return pick_compute(self.device, self.precision)

    def _key(self, plan: TeacherPlan) -> str:
        return fingerprint(plan.key, self.data.key, self.precision)

    def _tokens_key(self, plan: TeacherPlan) -> str:
        # No labels in here: another seed or split reuses the tokens.
        return fingerprint(plan.weights_key, self.data.pixels_key, self.precision)

    def _output_jobs(self, plan: TeacherPlan) -> list[Job]:
        """Fine-tunes the teacher, and returns the jobs that store its outputs and its weights."""
        data, compute, teacher = self.data, self._compute, placed(plan.build(self.data.classes), self.device)
        load = self._tail_inputs(teacher, plan)
        if plan.tune_epochs and not plan.knows(data.classes):
            self._fine_tune(teacher, load, plan)
        some = np.random.default_rng(plan.seed).permutation(data.train)[:_PHOTOS_FOR_COMPONENTS]
        maps = apply(lambda inputs: teacher.tail(inputs)[1], load, some, compute)
        fit_components(teacher.compress.cpu(), maps.permute(0, 2, 3, 1).flatten(0, 2))
        tail = self._fastest(teacher.tail, load)

        def outputs(rows: Indices) -> dict[str, bytes]:
            features, maps = infer(tail, load(rows), compute)
            chunk = as_chunk("features", features, torch.float32, rows)
            return chunk | as_chunk("maps", teacher.compressed(maps), torch.float16, rows)

        def weights() -> dict[str, bytes]:
            tuned = {n: v.cpu().contiguous() for n, v in teacher.state_dict().items() if not n.startswith("trunk.")}
            return {TUNED_WEIGHTS: safetensors.torch.save(tuned)}

        return [*in_batches(outputs, len(data.labels), batch_size(compute)), weights]

    def _tuning_checkpoint(self, plan: TeacherPlan) -> Checkpoint:
        return Checkpoint(entry_path("tuning", self._key(plan)), {})

    def _tail_inputs(self, teacher: Teacher, plan: TeacherPlan) -> Loader:
        """Images or, where the teacher has a frozen trunk, its cached tokens."""

        def load_images(rows: Indices) -> Tensor:
            return resized(as_images(self.data.pixels[rows], self.device), teacher.size)

        trunk = teacher.trunk
        if trunk is None:
            return load_images

        def plan_jobs() -> list[Job]:
            forward = self._fastest(trunk, load_images)

            def job(rows: Indices) -> dict[str, bytes]:
                return as_chunk("tokens", infer(forward, load_images(rows), self._compute)[0], torch.float16, rows)

            return in_batches(job, len(self.data.labels), batch_size(self._compute))

        tokens = read_rows(cached("tokens", self._tokens_key(plan), "Teacher: frozen layers", plan_jobs), "tokens")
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
        tuned, checkpoint = nn.ModuleList([teacher.tail, teacher.head]), self._tuning_checkpoint(plan)
        if earlier := checkpoint.history().epochs:
            checkpoint.restore(tuned, optimizer)
        else:
            torch.manual_seed(plan.seed)
            sample = head_sample(self.data)
            features = apply(teacher.tail.tuning_features, load, sample, self._compute)
            fit_head(teacher.head, features, self.data.labels[sample])
        for epoch in train(
            "Teacher: fine-tuning",
            tuned,
            batch_losses=losses,
            batches=shuffled(rows, 32),
            optimizer=optimizer,
            schedule=Schedule(plan.tune_epochs, plan.seed),
            compute=self._compute,
            after=earlier[-1] if earlier else None,
        ):
            checkpoint.save(tuned, optimizer, History([epoch]))

    def _fastest(self, module: nn.Module, load: Loader) -> Forward:
        # OpenVINO picks its own precision, so it is used only where the recipe leaves that open.
        return fastest(module, load(np.arange(2)), len(self.data.labels)) if self.precision == "auto" else module
