"""Judging a converted few-shot model: on one large episode of its validation classes, and on 1-shot episodes."""

import numpy as np

from edgekit.data.episodes import Episodes
from edgekit.data.sample import Sample
from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Outputs
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.scoring.support import Scorer, SupportRunner
from edgekit.tasks.evidence import Evidence
from edgekit.tasks.fewshot.prototypes import SHOTS

_MOST_WAYS, _EPISODES = 10, 600


class EpisodeEvidence(Evidence):
    """Its `scorer` holds the validation classes, from other photos than the views."""

    @property
    def way(self) -> int:
        return len(self.scorer.support.counts)

    def runner(self, encoder: Runner) -> Runner:
        return SupportRunner(encoder, self.scorer)

    def _drop(self, outputs: Outputs, reference: Outputs) -> tuple[float, float]:
        drop, ci95 = super()._drop(outputs, reference)
        return max(drop, self._one_shot_top1(reference) - self._one_shot_top1(outputs)), ci95

    def _one_shot_top1(self, outputs: Outputs) -> float:
        """Over the same episodes each time. Rounding then disturbs the prototypes as well."""
        labels, support = self.labels[: self.val_count], self.scorer.support
        if support.settings.metric == "head" or np.bincount(labels).min() < 2:
            return 0.0  # a head is too slow for that
        rows = support.project(outputs.embedding[: self.val_count])
        return Episodes.at_most(labels, 5, 1, 15).accuracy(rows, self.scorer.metric, _EPISODES)[0]


def as_episode(sample: Sample, encoder: Runner, scorer: Scorer) -> tuple[Sample, Scorer]:
    """Splits the validation photos into a sample of queries, and a scorer that knows their classes."""
    classes = [rows for rows in by_class(sample.val_labels) if len(rows) > 1][:_MOST_WAYS]
    support, queries = scorer.support.emptied(), []
    for label, rows in enumerate(classes):
        shown, rest = np.split(rows, [min(SHOTS, len(rows) // 2)])
        support = support.with_photos(label, encoder.run_all(sample.val_pixels[shown]).embedding)
        queries.append(rest)
    labels = np.arange(len(classes)).repeat([len(rows) for rows in queries])
    return Sample(sample.train_pixels, sample.val_pixels[np.concatenate(queries)], labels), Scorer(
        support, scorer.metric
    )
