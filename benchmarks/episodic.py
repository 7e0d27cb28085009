"""ProtoNet, RSaD and FFSNet with and without their parts, on equal episodes."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import mean
from time import monotonic
from typing import Any

import edgekit
from benchmarks.records import markdown, over_seeds, recorded, trained
from edgekit.runs.reading import Run

# Row: the recipe from scratch, the one from pretrained weights, and the changes to both.
_RSAD, _FFSNET = ("rsad-conv4", "rsad-small"), ("ffsnet", "ffsnet-small")
ROWS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "protonet": ("protonet", "protonet-small", {}),
    "rsad": (*_RSAD, {}),
    "rsad-no-guidance": (*_RSAD, {"rsad.guidance": "none"}),
    "rsad-no-rhs": (*_RSAD, {"rsad.head": "none"}),
    "rsad-neither": (*_RSAD, {"rsad.guidance": "none", "rsad.head": "none"}),
    "ffsnet": (*_FFSNET, {}),
    "ffsnet-no-local": (*_FFSNET, {"ffsnet.local": False}),
}
PEER = "easyfsl"
_PER_EPOCH, _QUERIES, _SIZE = 200, 10, 84


@dataclass(frozen=True)
class Ablation:
    """From scratch, every row trains for `episodes` 5-way 5-shot episodes. Pretrained, it follows its recipe."""

    data: Path
    work: Path
    episodes: int
    pretrained: bool = False
    changes: dict[str, Any] = field(default_factory=dict)

    def table(self, rows: list[str], seeds: int) -> str:
        lines = []
        for row in rows:
            runs = [self.result(row, seed) for seed in range(seeds)]
            curves = [run["validation"] for run in runs]
            best_at = mean((curve.index(max(curve)) + 1) / len(curve) for curve in curves)
            shots = [over_seeds([run[key] for run in runs]) for key in ("1-shot", "5-shot")]
            lines.append([row, over_seeds([max(curve) for curve in curves]), f"{best_at:.0%}", *shots])
        return markdown(["Method", "Validation", "Best at, of training", "1-shot", "5-shot"], lines)

    def result(self, row: str, seed: int) -> dict[str, Any]:
        folder = self.work / f"{self.data.name}-{'pretrained' if self.pretrained else self.episodes}" / f"{row}-{seed}"
        measure = partial(self._peer, seed) if row == PEER else partial(self._own, row, seed, folder)
        return recorded(folder.with_suffix(".json"), measure)

    def _peer(self, seed: int) -> dict[str, Any]:
        from benchmarks.easyfsl_peer import train_protonet

        epochs, size = self.episodes // _PER_EPOCH, int(self.changes.get("student.size", _SIZE))
        return train_protonet(self.data, seed, size=size, epochs=epochs, per_epoch=_PER_EPOCH, queries=_QUERIES)

    def _own(self, row: str, seed: int, folder: Path) -> dict[str, Any]:
        from_scratch, from_pretrained, changes = ROWS[row]
        recipe, changes = from_pretrained if self.pretrained else from_scratch, {"report": False, **changes}
        if not self.pretrained:
            changes |= _equal_episodes(self.episodes // _PER_EPOCH, _PER_EPOCH)
        run = trained(self.data, folder, recipe=recipe, seed=seed, overrides=changes | self.changes)
        tests = {f"{shot}-shot": edgekit.eval(run, self.data, shot=shot).top1 for shot in (1, 5)}
        return {"validation": [epoch.val_top1 for epoch in Run(run).document.metrics.epochs if epoch.val_top1], **tests}


def speed_table(data: Path, work: Path, episodes: int) -> str:
    """Training alone, with the loading and augmentation of its photos."""
    from benchmarks.easyfsl_peer import train_protonet

    peer = train_protonet(data, 0, size=_SIZE, epochs=1, per_epoch=episodes, queries=_QUERIES)
    seconds = {PEER: peer["episode_seconds"]}
    for row in ("protonet", "rsad-no-guidance", "rsad"):
        # The first run fills the cache. The other two differ only in their episodes.
        _, short, long = (_training_seconds(data, work / "speed", row, count) for count in (1, 1, 1 + episodes))
        seconds[row] = (long - short) / episodes
    return markdown(["Method", "ms an episode"], [[row, f"{1e3 * each:.0f}"] for row, each in seconds.items()])


def _training_seconds(data: Path, out: Path, row: str, episodes: int) -> float:
    recipe, _, changes = ROWS[row]
    changes = {"report": False, **changes, **_equal_episodes(1, episodes)}
    started = monotonic()
    edgekit.distill(data, out=out, recipe=recipe, overrides=changes, force=True)
    return monotonic() - started


def _equal_episodes(epochs: int, per_epoch: int) -> dict[str, Any]:
    episodes = {"episodes.way": 5, "episodes.queries": _QUERIES, "episodes.per_epoch": per_epoch}
    return {"train.epochs": epochs, "pretrain.epochs_ratio": 0, **episodes}
