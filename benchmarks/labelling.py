"""Labelling the photos that `edgekit label` lists first, against labelling random ones."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.records import markdown
from edgekit.data.loading import label_indices
from edgekit.data.pixels import decode_cached
from edgekit.data.readers.layouts import find_splits
from edgekit.data.splits import balanced_order
from edgekit.models.sources import find_source
from edgekit.runtime.arrays import Indices
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.settings.recipe import load_recipe
from edgekit.training.compute import pick_device
from edgekit.training.inference import Inference
from edgekit.training.teacher.plans import TeacherPlan
from edgekit.training.teacher.suggestions import cached_features, suggest

_DRAWS, _FIRST_EACH, _ROUNDS, _SIZE = 10, 2, 14, 154


def labelling_table(data: Path) -> str:
    """Each round labels as many photos as there are classes. Figures are the teacher's probe on test/."""
    splits, teacher = find_splits(data), load_recipe().teacher
    photos = [splits[split].photos() for split in ("train", "test")]
    classes = sorted({photo.label for photo in photos[0]})
    plan = TeacherPlan(find_source("teacher", str(teacher.model), teacher.weights), _SIZE, 0, 0, 0)
    decoded = [decode_cached(sorted(str(Path(p.path).resolve()) for p in own), Preprocessing(_SIZE)) for own in photos]
    pool, test = (
        cached_features(plan, own, Inference(pick_device("auto"), "auto"))(np.arange(len(own.pixels)))
        for own in decoded
    )
    labels, truth = (label_indices(sorted(own, key=lambda p: str(Path(p.path).resolve())), classes) for own in photos)

    def top1(known: Indices) -> float:
        answers = suggest(pool[known], labels[known], test)
        return 100 * float((answers.classes[:, 0] == truth[answers.positions]).mean())

    def curve(seed: int, is_random: bool) -> list[float]:
        known, scores = balanced_order(labels, seed)[: _FIRST_EACH * len(classes)], []
        for _ in range(_ROUNDS):
            rest = np.setdiff1d(np.arange(len(labels)), known)
            order = (
                np.random.default_rng(seed).permutation(len(rest))
                if is_random
                else suggest(pool[known], labels[known], pool[rest]).positions
            )
            known = np.concatenate([known, rest[order[: len(classes)]]])
            scores.append(top1(known))
        return scores

    with torch.no_grad():
        means = [np.mean([curve(seed, is_random) for seed in range(_DRAWS)], 0) for is_random in (False, True)]
    counts = len(classes) * (_FIRST_EACH + 1 + np.arange(_ROUNDS))
    rows = [[count, f"{ours:.1f}", f"{chance:.1f}"] for count, ours, chance in zip(counts, *means, strict=True)]
    return markdown(["Labels", "Least sure first", "Random"], rows)
