"""The photos that a run keeps, so that it can be exported after the data has gone."""

from dataclasses import dataclass

from edgekit.data.dataset import TrainingData
from edgekit.data.splits import balanced_order, balanced_sample
from edgekit.runtime.arrays import Indices, Pixels

TRAIN_SAMPLE, VAL_SAMPLE = 640, 1000
SUSPECT_SAMPLE = 1500  # training photos whose labels a student without a teacher checks


@dataclass(frozen=True)
class Sample:
    """Any prefix of the training photos is class-balanced."""

    train_pixels: Pixels  # larger than the model's input
    val_pixels: Pixels  # as the model takes them
    val_labels: Indices

    @classmethod
    def of(cls, data: TrainingData, seed: int) -> "Sample":
        train = balanced_sample(data.train, data.labels, TRAIN_SAMPLE, seed)
        val = val_positions(data, seed)
        return cls(data.pixels[train], data.val_pixels[val], data.targets[data.val[val]])


def val_positions(data: TrainingData, seed: int) -> Indices:
    """Where the sample's validation photos are in `data.val`."""
    return balanced_order(data.labels[data.val], seed)[:VAL_SAMPLE]
