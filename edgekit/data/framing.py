"""Choosing the input's shape, and how much of each photo the model sees, from the photos themselves."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgekit.data.bursts import coarse_colours
from edgekit.data.pixels import THUMBNAIL_SIDE
from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import PhotoError
from edgekit.runtime.inputs.labels import LabelledPhoto, folded
from edgekit.runtime.inputs.photos import Preprocessing, prepare_many, upright_shape
from edgekit.runtime.scoring.support import unit
from edgekit.settings.sizes import scaled, side_of

_SAMPLE = 48
_AGREEING_SHARE, _SAME_PROPORTIONS = 0.9, 0.05  # the latter as a difference of logarithms
_SAME_SCENE = 0.9  # the correlation of coarse colours with their mean
_LEAST_KEPT_BY_A_CROP = 0.7
# Beside such a class, the others are defined by a mark that may lie anywhere.
_FAULTLESS = re.compile(r"(ok|good|pass(ed)?|normal|healthy|intact|no(n|t)?[ _-]?(defect|fault|damage|crack)\w*)")


class Framing(NamedTuple):
    preprocessing: Preprocessing
    needs_whole_frame: bool  # what decides the class may be small, and lie at an edge


def choose_framing(
    photos: list[LabelledPhoto], asked: Preprocessing, *, may_refit: bool, shape_step: int | None
) -> Framing:
    """With a `shape_step`, the input may take the photos' proportions, in multiples of that."""
    paths = [photos[row].path for row in np.random.default_rng(0).permutation(len(photos))[:_SAMPLE]]
    common = _common_shape(paths)
    has_faultless_class = any(_FAULTLESS.fullmatch(folded(name)) for name in {photo.label for photo in photos})
    is_multilabel = photos[0].labels is not None
    needs_whole = is_multilabel or has_faultless_class or (common is not None and _show_one_scene(paths, asked))
    if common and shape_step and _mismatch(common, asked.shape) > 2 * _SAME_PROPORTIONS:
        asked = asked.with_shape(scaled(common, side_of(asked.shape), shape_step))
    crop_is_wasteful = common and (asked.width or math.exp(-_mismatch(common, asked.shape)) < _LEAST_KEPT_BY_A_CROP)
    if may_refit and (needs_whole or crop_is_wasteful):
        asked = replace(asked, fit="stretch" if common else "pad", margin=0.0)
    return Framing(asked, needs_whole)


def _common_shape(paths: list[str]) -> Shape | None:
    """The typical photo's, if nearly all have its proportions."""
    shapes = []
    for path in paths:
        with suppress(PhotoError):
            shapes.append(upright_shape(path))
    if not shapes:
        return None
    typical = sorted(shapes, key=lambda shape: shape[1] / shape[0])[len(shapes) // 2]
    agreeing = sum(_mismatch(shape, typical) <= _SAME_PROPORTIONS for shape in shapes)
    return typical if agreeing >= _AGREEING_SHARE * len(shapes) else None


def _mismatch(first: Shape, second: Shape) -> float:
    return abs(math.log(first[1] / first[0] * second[0] / second[1]))


def _show_one_scene(paths: list[str], asked: Preprocessing) -> bool:
    small = Preprocessing(THUMBNAIL_SIDE, "stretch", levels=asked.levels)
    thumbnails = [pixels for pixels in prepare_many(paths, small) if not isinstance(pixels, PhotoError)]
    if not thumbnails:
        return False
    coarse = coarse_colours(np.array(thumbnails))
    return bool(np.quantile(coarse @ unit(coarse.mean(0)), 0.25) >= _SAME_SCENE)
