"""The teacher's opinion on unlabelled photos, from a linear head on its cached features."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edgekit.data.augment import as_images
from edgekit.data.cache import Job, cached, fingerprint, in_batches
from edgekit.data.pixels import DecodedPhotos
from edgekit.models.classifier import placed
from edgekit.runtime.arrays import Floats, Indices
from edgekit.training.inference import Inference, Loader, batch_size, infer
from edgekit.training.teacher.outputs import fit_head
from edgekit.training.teacher.plans import TeacherPlan
from edgekit.training.tokens import as_chunk, read_rows


class Suggestions(NamedTuple):
    """The least sure first."""

    positions: Indices  # among the unlabelled photos
    classes: Indices  # [photos, 2]: the likeliest and the runner-up
    margins: Floats  # between their logits


def cached_features(plan: TeacherPlan, photos: DecodedPhotos, runner: Inference) -> Loader:
    """No label goes into them, so each round of labelling reuses them."""
    count = len(photos.pixels)

    def load(rows: Indices) -> Tensor:
        return as_images(photos.pixels[rows], runner.device)

    def plan_jobs() -> list[Job]:
        model = placed(plan.classifier(["", ""]), runner.device).eval()
        forward = runner.fastest(nn.Sequential(model.normalise, model.backbone), load, count)

        def job(rows: Indices) -> dict[str, bytes]:
            return as_chunk("features", infer(forward, load(rows), runner.compute)[0], torch.float32, rows)

        return in_batches(job, count, batch_size(runner.compute))

    key = fingerprint(plan.weights_key, photos.key, runner.precision)
    return read_rows(cached("features", key, "Teacher: features", plan_jobs), "features")


@torch.no_grad()
def suggest(labelled: Tensor, labels: Indices, unlabelled: Tensor) -> Suggestions:
    """Takes features. Every class must be among the labels."""
    head = nn.Linear(labelled.shape[1], int(labels.max()) + 1)
    fit_head(head, labelled, labels)
    best = [head(part).topk(2) for part in unlabelled.split(1024)]
    logits, classes = torch.cat([each.values for each in best]), torch.cat([each.indices for each in best])
    margins = (logits[:, 0] - logits[:, 1]).numpy()
    order = np.argsort(margins, kind="stable")
    return Suggestions(order, classes.numpy()[order], margins[order])
