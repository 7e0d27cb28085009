"""Fitting enrolled classes in beside the trained ones, and refusing those that collide with one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Mapping, Sequence

import numpy as np

from edgekit.runtime.arrays import Indices, Outputs
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.scoring.forecast import forecast
from edgekit.runtime.scoring.support import Scorer, Support

MAX_LOSS = 2.0  # points
_AIM = 0.75  # of the limit, as the forecast is not exact
_WRECKED, _WORTH_SAYING = 50, 5  # points of one class's recall
_SWALLOWED, _FEWEST_TO_TELL, _MOST_TRIED = 0.8, 4, 10  # a share of a new class's photos, and numbers of those


class Collision(EdgekitError):
    """The model cannot tell an enrolled class from a trained one."""


@dataclass(frozen=True)
class ClassLoss:
    name: str
    loss: float  # points of recall
    to: str  # the enrolled class that is most like it


@dataclass(frozen=True)
class Outlook:
    """What an enrolment is expected to come to. Without the statistics for it, `loss` is None."""

    loss: float | None = None  # the mean over the trained classes, in points
    losses: list[ClassLoss] = field(default_factory=list)  # of the classes that lose much, the largest first
    recognised: dict[str, float] = field(default_factory=dict)  # percent of a class's photos, each left out in turn


def settled(
    support: Support, classes: Sequence[str], photos: Mapping[str, Outputs], max_loss: float
) -> tuple[Support, Outlook]:
    """`support` has the `photos` already. It gets the handicaps that keep the trained classes within `max_loss`."""
    if not 0 < max_loss <= 100:
        raise EdgekitError(f"--max-loss must be above 0 and at most 100, not {max_loss:g}.")
    if support.drift is None or not support.settings.trained:
        return support, Outlook()
    handicaps, points, rivals = forecast(support, _AIM * max_loss)
    support = replace(support, handicaps=handicaps)
    losses = [
        ClassLoss(classes[old], round(float(points[old]), 1), classes[rivals[old]])
        for old in np.argsort(-points)[: int((points >= _WORTH_SAYING).sum())]
    ]
    problems = [
        f"'{each.to}' would take about {each.loss:.0f}% of '{each.name}'" for each in losses if each.loss >= _WRECKED
    ]
    recognised = {}
    for name, outputs in photos.items():
        answers = _left_out_answers(support, classes.index(name), outputs)
        votes = np.bincount(answers, minlength=len(classes))
        rival = int(votes[: support.settings.trained].argmax())
        if len(answers) >= _FEWEST_TO_TELL and votes[rival] >= _SWALLOWED * len(answers):
            problems.append(
                f"{votes[rival]} of {len(answers)} photos of '{name}' would be taken for '{classes[rival]}'"
            )
        if len(answers):
            recognised[name] = round(100 * float(votes[classes.index(name)]) / len(answers), 1)
    if problems and max_loss < 100:
        raise Collision(
            f"Nothing was enrolled, as the model cannot keep these classes apart: {'; '.join(problems[:5])}. "
            "Leave them out, or add them to the data and train on: edgekit distill DATA --from RUN"
        )
    return support, Outlook(round(float(points.mean()), 1), losses, recognised)


def _left_out_answers(support: Support, position: int, outputs: Outputs) -> Indices:
    """Each photo's class, as if it had not been enrolled. Only the trained classes compete with its own."""
    assert support.handicaps is not None
    count, trained, answers = int(support.counts[position]), support.settings.trained, []
    kept = [*range(trained), position]
    alone = replace(support, counts=support.counts[kept], handicaps=support.handicaps[position - trained, None])
    for row, own in enumerate(support.project(outputs.embedding[: _MOST_TRIED if count > 1 else 0])):
        prototypes = support.prototypes[kept]
        prototypes[-1] = (count * prototypes[-1] - own) / (count - 1)
        photo = Outputs(outputs.probabilities[row, None], outputs.embedding[row, None])
        answers.append(kept[TOP_CLASS.decide(Scorer(replace(alone, prototypes=prototypes)).probabilities(photo))[0]])
    return np.array(answers, np.int64)
