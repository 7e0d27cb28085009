"""The students that a budget chooses from."""

from typing import NamedTuple

from edgekit.settings.sizes import as_shape, side_of

LARGE, MEDIUM = "mobilenetv3_large_100.ra_in1k", "mobilenetv4_conv_small.e2400_r224_in1k"
SMALL, TRANSFORMER = "mobilenetv3_small_100.lamb_in1k", "vit_small_patch14_dinov2.lvd142m"
_PATCH = 14


class Student(NamedTuple):
    model: str
    size: int | str

    @property
    def side(self) -> int:
        return side_of(as_shape(self.size))


# The most promising first.
SHORT_LIST = [
    *(Student(TRANSFORMER, size) for size in (154, 112)),
    *(Student(LARGE, size) for size in (224, 192, 160)),
    *(Student(MEDIUM, size) for size in (192, 160, 144)),
    Student(SMALL, 160),
    Student(MEDIUM, 128),
    *(Student(SMALL, size) for size in (128, 96, 64)),
]
# With too little time to train, a closed-form head on this one still beats anything further down the list.
SMALLEST_FOR_SHORT_TIMES = Student(MEDIUM, 144)


def short_list(model: str | None, size: int | str | None) -> list[Student]:
    """Those that remain if the user has fixed the model or the size."""
    options = [
        Student(model or each.model, size or each.size) for each in SHORT_LIST if _suits(each.model, model, size)
    ]
    return list(dict.fromkeys(sorted(options, key=lambda option: -option.side) if model else options))


def _suits(listed: str, model: str | None, size: int | str | None) -> bool:
    """A ViT takes only multiples of its patch size, which are odd sizes for other models."""
    if model is not None:
        return (listed == TRANSFORMER) == (model == TRANSFORMER)
    return size is None or listed != TRANSFORMER or not any(side % _PATCH for side in as_shape(size))
