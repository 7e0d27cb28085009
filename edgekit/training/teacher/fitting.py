"""Fitting the teacher, and computing its outputs once for this and later runs."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import as_images, random_views, to_device
from edgekit.data.cache import Job, cached, entry_path, fingerprint, in_batches, is_whole
from edgekit.data.dataset import TrainingData
from edgekit.methods.multilabel_losses import binary_cross_entropy
from edgekit.models.classifier import placed
from edgekit.models.heads import fit_components
from edgekit.models.teacher import Teacher
from edgekit.runtime.arrays import Indices
from edgekit.runtime.logs import log
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.inference import Inference, Loader, apply, batch_size, infer, seconds_per_photo, whole_photos
from edgekit.training.loop import Schedule, adamw, shuffled, train
from edgekit.training.teacher.outputs import TUNED_WEIGHTS, TeacherOutputs, fit_head, head_sample
from edgekit.training.teacher.plans import TeacherPlan
from edgekit.training.tokens import as_chunk, cached_tokens, tokens_key

_PHOTOS_FOR_COMPONENTS = 96


@dataclass(frozen=True)
class TeacherFitting:
    """Fits teachers to one data set."""

    data: TrainingData
    runner: Inference

    def affordable(self, plan: TeacherPlan, seconds: float) -> TeacherPlan | None:
        """The best form of the plan that is cached, or takes at most `seconds`."""
        teacher, pass_seconds = None, 0.0
        for option in plan.cheaper():
            if is_whole(entry_path("teacher", self._key(option))):
                return option
            if teacher is None:
                teacher = placed(plan.build(self.data.classes), self.runner.device)
                pass_seconds = len(self.data.labels) * seconds_per_photo(teacher, teacher.shape, self.runner.compute)
            passes = 1.0 if plan.knows(self.data.classes) else option.passes(teacher)
            if is_whole(entry_path("tokens", tokens_key(option.weights_key, self.data, self.runner))):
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
        teacher = placed(plan.build(self.data.classes), self.runner.device)
        return apply(teacher.tail, self._tail_inputs(teacher, plan), rows, self.runner.compute)

    def _key(self, plan: TeacherPlan) -> str:
        return fingerprint(plan.key, self.data.key, self.runner.precision)

    def _output_jobs(self, plan: TeacherPlan) -> list[Job]:
        """Fine-tunes the teacher, and returns the jobs that store its outputs and its weights."""
        data, compute, teacher = (
            self.data,
            self.runner.compute,
            placed(plan.build(self.data.classes), self.runner.device),
        )
        load = self._tail_inputs(teacher, plan)
        if plan.tune_epochs and not plan.knows(data.classes) and list(teacher.tail.parameters()):
            self._fine_tune(teacher, load, plan)
        some = np.random.default_rng(plan.seed).permutation(data.train)[:_PHOTOS_FOR_COMPONENTS]
        maps = apply(lambda inputs: teacher.tail(inputs)[1], load, some, compute)
        fit_components(teacher.compress.cpu(), maps.permute(0, 2, 3, 1).flatten(0, 2))
        tail = self.runner.fastest(teacher.tail, load, len(data.labels))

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
        if teacher.trunk is None:
            return partial(whole_photos, self.data, teacher.shape, self.runner.device)
        return cached_tokens(teacher.trunk, teacher.shape, plan.weights_key, self.data, self.runner)

    def _fine_tune(self, teacher: Teacher, load: Loader, plan: TeacherPlan) -> None:
        """Trains the tail, starting from a closed-form head.

        This runs even where a probe would validate well: validation photos cut from the training
        folder share its scenes, and hide how badly a probe does on new ones.
        """
        rows, labels = self.data.epoch_rows, torch.from_numpy(self.data.targets)

        def losses(batch: Indices, _: float) -> dict[str, Tensor]:
            if plan.views:
                inputs = random_views(
                    as_images(self.data.pixels[batch], self.runner.device), teacher.shape, plan.views
                ).images
            else:
                inputs = load(batch)
            logits, wanted = (
                teacher.head(teacher.tail.tuning_features(inputs)),
                to_device(labels[batch], self.runner.device),
            )
            if self.data.is_multilabel:
                return {"ce": binary_cross_entropy(logits, wanted)}
            return {"ce": functional.cross_entropy(logits, wanted, label_smoothing=0 if plan.views else 0.1)}

        groups = [(teacher.tail.parameters(), plan.tune_lr), (teacher.head.parameters(), 2 * plan.tune_lr)]
        optimizer = adamw(groups, weight_decay=0.01, beta2=0.98)  # a short memory, for so few steps
        tuned, checkpoint = nn.ModuleList([teacher.tail, teacher.head]), self._tuning_checkpoint(plan)
        pretrained = deepcopy(teacher.tail.state_dict())
        if earlier := checkpoint.history().epochs:
            checkpoint.restore(tuned, optimizer)
        else:
            torch.manual_seed(plan.seed)
            sample = head_sample(self.data)
            features = apply(teacher.tail.tuning_features, load, sample, self.runner.compute)
            fit_head(teacher.head, features, self.data.targets[sample])
        for epoch in train(
            "Teacher: fine-tuning",
            tuned,
            batch_losses=losses,
            batches=shuffled(rows, 32),
            optimizer=optimizer,
            schedule=Schedule(plan.tune_epochs, plan.seed),
            compute=self.runner.compute,
            after=earlier[-1] if earlier else None,
        ):
            checkpoint.save(tuned, optimizer, History([epoch]))
        if teacher.trunk and plan.is_pretrained:
            teacher.tail.average_with(pretrained)
