"""Names for the arrays that cross module borders."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, NamedTuple, Tuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Pixels = NDArray[np.uint8]
    Floats = NDArray[np.floating[Any]]
    Indices = NDArray[np.int64]
    Flags = NDArray[np.bool_]
else:  # The NumPy of JetPack 5 has no `numpy.typing`.
    Pixels = Floats = Indices = Flags = np.ndarray

Shape = Tuple[int, int]  # height, width
Arrays = Dict[str, Any]  # a graph's inputs or outputs, by name
INPUT = "pixels"
HEAD_INPUTS, HEAD_OUTPUT = ("queries", "prototypes"), "scores"


class Outputs(NamedTuple):
    """What an exported classifier returns; the field names are the graph's output names."""

    probabilities: Floats  # [photos, classes]; [photos, 0] from a few-shot graph, which has no such output
    embedding: Floats  # [photos, features]; [photos, 0] from a plain graph

    @classmethod
    def named(cls, results: Arrays) -> Outputs:
        absent = next(iter(results.values()))[:, :0]
        return cls(results.get("probabilities", absent), results.get("embedding", absent))
