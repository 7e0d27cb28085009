"""Training on episodes, after any pre-training as a classifier."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import as_images, random_views, resized, to_device
from edgekit.data.dataset import TrainingData
from edgekit.data.episodes import Episodes
from edgekit.evaluation.metrics import Validation
from edgekit.methods.episodic import FewShotModel
from edgekit.methods.rsad import saliency_guidance
from edgekit.models.backbones import RANDOM
from edgekit.models.classifier import placed
from edgekit.models.freezing import freeze_batch_norms
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.runtime.logs import log
from edgekit.settings.recipe import Recipe
from edgekit.training.checkpoints import Checkpoint, History
from edgekit.training.compute import Compute, pick_compute
from edgekit.training.loop import Batches, BatchLosses, Epoch, Schedule, adamw, sgd, shuffled, train
from edgekit.training.student import freeze_generic_layers, learning_rate
from edgekit.training.timekeeping import closing_seconds

_PRETRAINING_SHARE = 0.3  # of a time budget
_NEW_HEAD_RATE = 10  # times the learning rate of a pretrained backbone
_CLOSING_VALIDATIONS = 4  # what the last epoch's validation and writing the run take together


@dataclass(frozen=True)
class _Phase:
    name: str
    losses: BatchLosses
    batches: Batches
    optimizer: Callable[[], torch.optim.Optimizer]
    schedule: Schedule
    time_share: float
    finish: Callable[[], object] = lambda: None
    validates: bool = False


class EpisodicTraining:
    """RSaD's `peer` sees what `masks` leave of each training photo."""

    def __init__(
        self,
        model: FewShotModel,
        peer: FewShotModel | None,
        masks: Pixels | None,
        data: TrainingData,
        recipe: Recipe,
        *,
        device: torch.device,
        validate: Callable[[Compute], Validation],
    ) -> None:
        self._validate = validate
        self._model, self._peer, self._masks, self._data, self._recipe = model, peer, masks, data, recipe
        self._best = deepcopy(model).requires_grad_(False)
        self._state = placed(nn.ModuleList([model, self._best, *([peer] if peer else [])]), device).eval()
        for classifier in (learner.classifier for learner in (model, peer) if learner):
            freeze_generic_layers(classifier, recipe, device)
            if classifier.source.weights != RANDOM:  # normalising by an episode's few classes would wreck its features
                freeze_batch_norms(classifier.backbone)
        self._compute, self._labels = pick_compute(device, recipe.train.precision), data.labels[data.train]
        wanted = recipe.episodes
        self._episodes = episodes = Episodes.at_most(self._labels, wanted.way, wanted.shot, wanted.queries)
        log.info("Episodes: %d-way %d-shot, with %d queries a class", episodes.way, episodes.shot, episodes.queries)

    def run(self, checkpoint: Checkpoint, deadline: float | None) -> History:
        """Leaves the model as it was in the epoch that validated best."""
        history, phases = checkpoint.history(), self._phases()
        if deadline is not None:
            started = monotonic()
            self._validate(self._compute)
            deadline -= _CLOSING_VALIDATIONS * (monotonic() - started) + closing_seconds(self._recipe)
        if history.epochs:
            phases = phases[[phase.name for phase in phases].index(str(history.epochs[-1].phase)) :]
        for position, phase in enumerate(phases):
            share = phase.time_share / sum(later.time_share for later in phases[position:])
            until = deadline and monotonic() + share * (deadline - monotonic())
            self._run_phase(replace(phase, schedule=replace(phase.schedule, deadline=until)), history, checkpoint)
            phase.finish()
        self._model.load_state_dict(self._best.state_dict())
        return history

    def _run_phase(self, phase: _Phase, history: History, checkpoint: Checkpoint) -> None:
        optimizer, resumed = phase.optimizer(), None
        if history.epochs and history.epochs[-1].phase == phase.name:
            checkpoint.restore(self._state, optimizer)
            resumed = history.epochs[-1]
        for epoch in train(
            phase.name,
            self._state,
            batch_losses=phase.losses,
            batches=phase.batches,
            optimizer=optimizer,
            schedule=phase.schedule,
            compute=self._compute,
            after=resumed,
        ):
            accuracy = self._keep_if_best(epoch, history) if phase.validates else None
            history.epochs.append(replace(epoch, phase=phase.name, val_top1=accuracy))
            checkpoint.save(self._state, optimizer, history)

    def _keep_if_best(self, epoch: Epoch, history: History) -> float:
        accuracy = self._validate(self._compute).top1
        log.info("Epoch %d (%.0f%% done): validation %.1f%%", epoch.number, 100 * epoch.done, accuracy)
        if accuracy >= max((earlier.val_top1 or 0 for earlier in history.epochs), default=0):
            self._best.load_state_dict(self._model.state_dict())
        return accuracy

    def _phases(self) -> list[_Phase]:
        recipe, model, peer = self._recipe, self._model, self._peer
        settings, pretrain = recipe.train, recipe.pretrain
        epochs = int(settings.epochs)
        frozen = peer is not None and recipe.rsad.guidance == "frozen"

        def on_episodes(name: str, losses: BatchLosses, *learners: FewShotModel | None) -> _Phase:
            rate = learning_rate(settings, model.classifier)
            head_rate = rate * (1 if model.classifier.source.weights == RANDOM else _NEW_HEAD_RATE)
            groups = [
                ([p for learner in learners if learner for p in learner.classifier.parameters()], rate),
                ([p for learner in learners if learner for p in learner.head.parameters()], head_rate),
            ]
            return _Phase(
                name,
                losses=losses,
                batches=lambda random: self._episodes.draw(recipe.episodes.per_epoch, random),
                optimizer=lambda: adamw(groups, settings.weight_decay),
                schedule=Schedule(epochs, recipe.seed, settings.decay),
                time_share=1 - _PRETRAINING_SHARE,
            )

        phases = []
        if pretrain.epochs_ratio:
            learners = nn.ModuleList([model, *([peer] if peer and recipe.rsad.peer else [])])
            phases.append(
                _Phase(
                    "Pre-training",
                    losses=lambda rows, _: self._classification_losses(learners, rows),
                    batches=shuffled(np.arange(len(self._labels)), settings.batch_size),
                    optimizer=lambda: sgd(learners.parameters(), pretrain.lr, pretrain.weight_decay, pretrain.nesterov),
                    schedule=Schedule(max(round(pretrain.epochs_ratio * epochs), 1), recipe.seed, pretrain.decay),
                    time_share=_PRETRAINING_SHARE,
                    finish=lambda: (
                        peer and not recipe.rsad.peer and peer.classifier.load_state_dict(model.classifier.state_dict())
                    ),
                )
            )
        if frozen:
            phases.append(on_episodes("Peer's episodes", self._peer_losses, peer))
        last = on_episodes("Episodes", self._episode_losses, model, None if frozen else peer)
        return [*phases, replace(last, validates=True)]

    def _classification_losses(self, learners: nn.ModuleList, rows: Indices) -> dict[str, Tensor]:
        images = self._views(rows)
        labels = to_device(torch.from_numpy(self._labels[rows]), images.device)
        logits = [learner.get_submodule("classifier")(images).logits.float() for learner in learners]
        return {
            name: functional.cross_entropy(each, labels) for name, each in zip(("ce", "peer_ce"), logits, strict=False)
        }

    def _peer_losses(self, rows: Indices, _: float) -> dict[str, Tensor]:
        assert self._peer is not None
        return self._own_losses(self._peer, rows, masked=True)

    def _episode_losses(self, rows: Indices, _: float) -> dict[str, Tensor]:
        model, peer = self._model, self._peer
        if peer is None:
            return self._own_losses(model, rows)
        learns = self._recipe.rsad.guidance != "frozen"
        # From one state of the generator, so that both branches get the same crops, flips and tints.
        with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(learns):
            foregrounds = self._episode(peer.train(learns), rows, masked=True)
        photos = self._episode(model, rows)
        with self._in_full_precision():
            return saliency_guidance(
                model.head(*photos), peer.head(*foregrounds), self._query_labels(), self._recipe.rsad
            )

    def _own_losses(self, model: FewShotModel, rows: Indices, masked: bool = False) -> dict[str, Tensor]:
        queries, prototypes = self._episode(model, rows, masked)
        with self._in_full_precision():
            return model.head.losses(queries, prototypes, self._query_labels())

    def _in_full_precision(self) -> torch.autocast:
        """Heads rank cosines that 16 bits cannot tell apart."""
        return Compute(self._compute.device).autocast()

    def _episode(self, model: FewShotModel, rows: Indices, masked: bool = False) -> tuple[Tensor, Tensor]:
        shot = self._episodes.shot
        support = self._views(rows[:, :shot], masked)
        queries = self._views(rows[:, shot:], masked, self._recipe.episodes.augment_queries)
        return model.episode(torch.cat([support, queries], 1), shot)

    def _views(self, rows: Indices, masked: bool = False, augment: bool = True) -> Tensor:
        """Images in the shape of `rows`, which are positions among the training photos."""
        device, size = self._compute.device, self._model.classifier.size
        images = as_images(self._data.pixels[self._data.train[rows.ravel()]], device)
        if masked and self._masks is not None:
            images = images * as_images(self._masks[rows.ravel()], device)
        views = random_views(images, size, self._recipe.augment).images if augment else resized(images, size)
        return views.reshape(*rows.shape, *views.shape[1:])

    def _query_labels(self) -> Tensor:
        return torch.arange(self._episodes.way, device=self._compute.device).repeat_interleave(self._episodes.queries)
