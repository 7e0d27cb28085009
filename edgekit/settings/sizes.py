"""A model's input size: one side for a square, or a height and a width."""

import math
import re

from edgekit.runtime.arrays import Shape

Size = int | Shape
SMALLEST_SIDE, LARGEST_SIDE = 32, 1024


def parse_size(value: object) -> int | str:
    """Takes 224 or "384x128", which is width by height. Returns it as a recipe spells it."""
    found = re.fullmatch(r"(\d{1,5})(?:\.0)?(?:\s*[x\u00d7]\s*(\d{1,5}))?", str(value).strip().lower())
    sides = [int(side) for side in found.groups() if side] if found else [0]
    if not all(SMALLEST_SIDE <= side <= LARGEST_SIDE for side in sides):
        raise ValueError(f"give pixels from {SMALLEST_SIDE} to {LARGEST_SIDE}, as 224 or as width by height: 384x128")
    return spelled((sides[-1], sides[0]))


def spelled(shape: Shape) -> int | str:
    height, width = shape
    return height if height == width else f"{width}x{height}"


def as_shape(size: Size | str) -> Shape:
    if isinstance(size, str):
        width, height = map(int, size.split("x"))
        return height, width
    return (size, size) if isinstance(size, int) else size


def side_of(shape: Shape) -> int:
    """The side of a square with as many pixels."""
    return round(math.sqrt(shape[0] * shape[1]))


def scaled(shape: Shape, side: int, step: int = 1) -> Shape:
    """The same proportions, with about as many pixels as a square of that `side`, in multiples of `step`."""
    if shape[0] == shape[1]:
        return side, side
    fewest, most = math.ceil(SMALLEST_SIDE / step), LARGEST_SIDE // step
    steps = (round(length * side / math.sqrt(shape[0] * shape[1]) / step) for length in shape)
    height, width = (step * min(max(count, fewest), most) for count in steps)
    return height, width
