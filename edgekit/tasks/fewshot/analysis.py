"""The report's sections on a few-shot model."""

from typing import Any

import numpy as np

from edgekit.data.episodes import Episodes
from edgekit.data.splits import by_class
from edgekit.runtime.arrays import Floats, Indices
from edgekit.runtime.scoring.support import Scorer, softmax

_CLASSES_UP_CLOSE = 16


def episode_sections(classes: list[str], scorer: Scorer, embeddings: Floats, labels: Indices) -> dict[str, Any]:
    rows, results = scorer.support.project(embeddings), {}
    count = 10 if scorer.support.settings.metric == "head" else 300  # a head compares every place with every other
    for shot in (1, 5):
        episodes = Episodes.at_most(labels, 5, shot, 5)
        top1, ci95 = episodes.accuracy(rows, scorer.metric, count)
        results[episodes.shot] = {
            "way": episodes.way,
            "shot": episodes.shot,
            "count": count,
            "top1": top1,
            "ci95": ci95,
        }
    members = [own for own in by_class(labels) if len(own) > 1][:_CLASSES_UP_CLOSE]
    prototypes = np.stack([rows[own[: len(own) // 2]].mean(0) for own in members])
    matrix = []
    for own in members:
        shares = softmax(
            scorer.support.settings.scale * scorer.metric(rows[own[len(own) // 2 :][:5]], prototypes)
        ).mean(0)
        matrix.append({"name": classes[labels[own[0]]], "cells": [[round(100 * s), s] for s in shares.tolist()]})
    return {"episodes": list(results.values()), "matrix": matrix}
