"""The frames of a video file, through PyAV."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np

from edgekit.runtime.arrays import Pixels
from edgekit.runtime.errors import EdgekitError, PhotoError, first_line
from edgekit.runtime.inputs.photos import Preprocessing, prepare


class Frame(NamedTuple):
    number: int
    time: float | None  # in seconds from the first frame; None if the file does not say
    decoded: Any

    def pixels(self, preprocessing: Preprocessing) -> Pixels:
        """Upright, and as the model takes them."""
        frame = self.decoded
        # Shrinking while the colours are converted saves most of the work, as it does in a JPEG's draft mode.
        factor = max(min(frame.width, frame.height) // preprocessing.source_side, 1)
        rgb = frame.to_ndarray(
            width=frame.width // factor, height=frame.height // factor, format="rgb24", interpolation="AREA"
        )
        return prepare(np.rot90(rgb, round(frame.rotation / 90)), preprocessing)


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise EdgekitError("Videos need PyAV. Run: pip install av") from error
    return av


def frames(path: str) -> Iterator[Frame]:
    """Raises `PhotoError` where the file cannot be read any further."""
    av, start = pyav(), None
    try:
        # Only local files: a playlist must not make FFmpeg fetch addresses.
        with av.open(f"file:{path}", options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise PhotoError("it holds no video")
            container.streams.video[0].codec_context.thread_type = "AUTO"
            for number, frame in enumerate(container.decode(video=0)):
                start = frame.time if start is None else start
                yield Frame(number, None if frame.time is None else round(frame.time - start, 4), frame)
    except av.FFmpegError as error:
        raise PhotoError(getattr(error, "strerror", None) or first_line(error)) from error
