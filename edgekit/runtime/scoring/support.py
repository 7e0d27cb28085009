"""A prototype for each class, and how a photo is scored against them. docs/reference/formulas.md has the formulas."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Callable

import numpy as np

from edgekit.runtime.arrays import Floats, Indices, Outputs, Pixels
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.errors import EdgekitError, look_up
from edgekit.runtime.scoring.decision import TOP_CLASS

SUPPORT_FILE = "support.npz"
# Scores [queries, classes] from queries and prototypes, both [rows, width].
Metric = Callable[[Floats, Floats], Floats]


def lengths(rows: Floats) -> Floats:
    """Never 0. On a single row, this takes a third of the time of `np.linalg.norm`."""
    norms: Floats = np.sqrt(np.einsum("...k,...k->...", rows, rows)) + 1e-12
    return norms


def unit(rows: Floats) -> Floats:
    scaled: Floats = rows / lengths(rows)[..., None]
    return scaled


def dots(rows: Floats, others: Floats) -> Floats:
    """`rows @ others.T` without BLAS, whose threads would spin on the cores that the engine needs next."""
    products: Floats = np.einsum("ik,jk->ij", rows, others)
    return products


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    shares: Floats = powers / powers.sum(1, keepdims=True)
    return shares


def _cosine(queries: Floats, prototypes: Floats) -> Floats:
    return dots(unit(queries), unit(prototypes))


def _euclidean(queries: Floats, prototypes: Floats) -> Floats:
    """The negative squared distance."""
    scores: Floats = 2 * dots(queries, prototypes) - (prototypes**2).sum(1) - (queries**2).sum(1, keepdims=True)
    return scores


@dataclass(frozen=True)
class SupportSettings:
    """The numbers of the scoring formula, as a run or a bundle stores them."""

    metric: str  # "cosine", "euclidean", or "head": a second graph
    scale: float  # from a score to a calibrated logit
    shot_bonus: float  # in logits, over a prototype's photo count: one of few photos scores low by chance
    trained: int  # how many of the first classes the graph itself scores
    # Training draws all photos towards the trained prototypes. In logits, an enrolled class gets that `pull` back,
    # less `likeness` times its own similarity to a trained class, and less `handicap`.
    pull: float = 0.0
    likeness: float = 0.0
    handicap: float = 0.0


@dataclass(frozen=True, eq=False)
class Support:
    settings: SupportSettings
    prototypes: Floats  # [classes, width]: the mean of each class's photos, as `project` leaves them
    counts: Indices  # of those photos
    centre: Floats | None = None
    damping: Floats | None = None  # [rank, width]: the directions in which photos of one class differ most
    # For the forecast of what enrolment costs the trained classes, which forecast.py explains:
    typical: Floats | None = None
    spread: Floats | None = None
    drift: Floats | None = None
    handicaps: Floats | None = None  # of each enrolled class, beside the one in the settings

    @classmethod
    def empty(cls, settings: SupportSettings) -> Support:
        return cls(settings, np.zeros((0, 0), np.float32), np.zeros(0, np.int64))

    @classmethod
    def load(cls, file: Path, settings: SupportSettings) -> Support:
        with np.load(file, allow_pickle=False) as stored:
            arrays = {name: stored[name].astype(np.int64 if name == "counts" else np.float32) for name in stored}
        if settings.trained not in range(len(arrays["counts"]) + 1):
            raise ValueError(f"it has no {settings.trained} trained classes")
        return cls(settings, **arrays)

    def save(self, folder: Path) -> None:
        """Writes the arrays. The folder's JSON document holds the settings."""
        dtype = np.float16 if self.settings.metric == "cosine" else np.float32  # nothing in unit vectors can overflow
        floats = {name: array for name, array in vars(self).items() if name not in ("settings", "counts")}
        arrays: dict[str, Any] = {name: array.astype(dtype) for name, array in floats.items() if array is not None}
        np.savez(folder / SUPPORT_FILE, counts=self.counts, **arrays)

    def project(self, embeddings: Floats) -> Floats:
        """Into the space where prototypes are means."""
        if self.settings.metric != "cosine":
            return embeddings
        return unit(self.whitened(embeddings))

    def whitened(self, embeddings: Floats) -> Floats:
        if self.centre is None or self.damping is None:
            return embeddings
        centred = unit(embeddings) - self.centre
        damped: Floats = centred - np.einsum("ij,jk->ik", dots(centred, self.damping), self.damping)
        return damped

    def emptied(self) -> Support:
        settings = replace(self.settings, trained=0)
        return replace(self, settings=settings, prototypes=self.prototypes[:0], counts=self.counts[:0], handicaps=None)

    def with_photos(self, position: int, embeddings: Floats) -> Support:
        """Adds photos to a class, or starts one at the position after the last."""
        rows = self.project(embeddings)
        prototypes, counts = [*self.prototypes, np.zeros_like(rows[0])], [*self.counts, 0]
        total = prototypes[position] * int(counts[position]) + rows.sum(0)
        counts[position] += len(rows)
        prototypes[position] = total / int(counts[position])
        classes = max(len(self.counts), position + 1)
        return replace(
            self, prototypes=np.stack(prototypes[:classes]), counts=np.array(counts[:classes]), handicaps=None
        )


class Scorer:
    """A support set with its metric. `head` is the metric where that is a graph."""

    def __init__(self, support: Support, head: Metric | None = None) -> None:
        self.support = support
        self.metric: Metric = head or look_up(
            "metric", support.settings.metric, {"cosine": _cosine, "euclidean": _euclidean}
        )

    def probabilities(self, outputs: Outputs) -> Floats:
        support, trained = self.support, self.support.settings.trained
        if trained not in (0, outputs.probabilities.shape[1]):
            raise EdgekitError(f"The bundle is damaged: its manifest counts {trained} trained classes. Copy it again.")
        scores = self.metric(support.project(outputs.embedding), support.prototypes)
        logits = support.settings.scale * scores + self.offsets
        if not trained:
            return softmax(logits)
        # The graph keeps its say among its own classes, and an enrolled one competes with the graph's best.
        rival = np.take_along_axis(scores, TOP_CLASS.decide(outputs.probabilities)[:, None], 1)
        enrolled = logits[:, trained:] - self.rival_weight * rival
        return softmax(np.concatenate([np.log(np.maximum(outputs.probabilities, 1e-30)), enrolled], 1))

    def scores_of(self, rows: Floats, classes: Indices) -> Floats:
        """Each projected photo's score for one class."""
        prototypes = self.support.prototypes
        if self.support.settings.metric == "head":  # it may weigh the classes against each other
            return np.take_along_axis(self.metric(rows, prototypes), classes[:, None], 1)[:, 0]
        if self.support.settings.metric == "cosine":
            cosines: Floats = np.einsum("ik,ik->i", rows, self._unit_prototypes[classes]) / lengths(rows)
            return cosines
        return np.array([self.metric(row[None], prototypes[c][None])[0, 0] for row, c in zip(rows, classes)])

    @cached_property
    def _unit_prototypes(self) -> Floats:
        return unit(self.support.prototypes)

    @property
    def rival_weight(self) -> float:
        return self.support.settings.scale - self.support.settings.pull

    @cached_property
    def offsets(self) -> Floats:
        """The part of each class's logit that is the same for all photos."""
        prototypes, settings, trained = self.support.prototypes, self.support.settings, self.support.settings.trained
        offsets = (settings.shot_bonus / np.maximum(self.support.counts, 1)).astype(np.float32)
        if trained:
            similarity = self.metric(prototypes[trained:], prototypes[:trained]).max(1)
            offsets[trained:] -= settings.likeness * similarity + settings.handicap
            offsets[trained:] -= 0 if self.support.handicaps is None else self.support.handicaps
        return offsets


class SupportRunner(Runner):
    def __init__(self, encoder: Runner, scorer: Scorer) -> None:
        self.encoder, self.scorer = encoder, scorer
        self.engine, self.stands_in_for = encoder.engine, encoder.stands_in_for

    def execute(self, pixels: Pixels) -> Outputs:
        outputs = self.encoder.execute(pixels)
        return Outputs(self.scorer.probabilities(outputs), outputs.embedding)

    def without_transfers(self, pixels: Pixels) -> Callable[[], None] | None:
        return self.encoder.without_transfers(pixels)
