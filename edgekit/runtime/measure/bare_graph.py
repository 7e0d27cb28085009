"""Someone's ONNX file as a model that can be timed. Its answers mean nothing, as its normalisation is not known."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from edgekit.runtime.arrays import Arrays, Pixels
from edgekit.runtime.engines.base import EngineOptions, ModelFile
from edgekit.runtime.engines.onnx import OnnxRuntimeSession
from edgekit.runtime.errors import EdgekitError, first_line
from edgekit.runtime.inputs.photos import Preprocessing

_FREE_SIDE = 224
_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}


def is_bare_graph(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx" and not Path(path).is_dir()


class BareGraph:
    def __init__(self, path: str | Path, options: EngineOptions, batch: int) -> None:
        try:
            self.session = OnnxRuntimeSession(ModelFile("onnx", Path(path)), options)
        except EdgekitError:
            raise
        except Exception as error:  # ONNX Runtime's own kinds
            raise EdgekitError(f"{path} does not load as an ONNX model ({first_line(error)}).") from error
        self._input, *others = self.session.inputs
        photos, *sides = [side if isinstance(side, int) else 0 for side in self._input.shape] or [0]
        if others or len(sides) != 3 or self._input.type not in _TYPES or not {sides[0], sides[2]} & {1, 3}:
            raise EdgekitError(f"{path} does not take one batch of images, so it is no image classifier.")
        if photos > 1 or photos not in (0, batch):
            raise EdgekitError(f"{path} takes only batches of {photos}. Export it with a dynamic batch size.")
        self._is_channels_first = sides[0] in (1, 3)
        self._channels, height, width = sides if self._is_channels_first else (sides[2], *sides[:2])
        self.preprocessing = Preprocessing(1).with_shape((height or _FREE_SIDE, width or _FREE_SIDE))

    def feeds(self, pixels: Pixels) -> Arrays:
        values = pixels[..., : self._channels]
        values = values.transpose(0, 3, 1, 2) if self._is_channels_first else values
        return {self._input.name: np.ascontiguousarray(values, _TYPES[self._input.type])}
