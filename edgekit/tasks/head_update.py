"""Letting validation photos improve the last layer, while all that is measured on them stays held out."""

from dataclasses import dataclass

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs, Pixels
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.scoring.support import dots, softmax


@dataclass(frozen=True)
class HeadUpdate:
    """What the validation photos added to the calibrated logits. It is linear in the embedding."""

    weight: Floats  # [classes, width]
    bias: Floats

    def undone(self, outputs: Outputs) -> Outputs:
        """The outputs of the model that has never seen those photos."""
        logits = np.log(np.maximum(outputs.probabilities, 1e-30)) - dots(outputs.embedding, self.weight) - self.bias
        return Outputs(softmax(logits), outputs.embedding)


class _HeldOutRunner(Runner):
    def __init__(self, encoder: Runner, update: HeadUpdate) -> None:
        self._encoder, self._update = encoder, update
        self.engine, self.stands_in_for = encoder.engine, encoder.stands_in_for

    def execute(self, pixels: Pixels) -> Outputs:
        return self._update.undone(self._encoder.execute(pixels))


def held_out(encoder: Runner, update: HeadUpdate | None) -> Runner:
    """The only way in which a finished model may be run on its validation photos."""
    return _HeldOutRunner(encoder, update) if update else encoder
