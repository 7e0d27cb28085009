"""What the unpacked forms share: a folder in the cache, with photos and a table of their labels."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from edgekit.data.cache import Job, cached, cap_bytes
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log

CONTENT = "content"  # the entry's own records lie beside this
TABLE = f"{CONTENT}/labels.csv"


def unpack(origin: object, key: str, plan_jobs: Callable[[], Sequence[Job]]) -> Path:
    folder = cached("data", key, f"Unpacking {origin}", plan_jobs) / CONTENT
    log.info("Reading %s from %s", origin, folder)
    return folder


def as_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode("utf-8", "replace")


def refuse_too_large(origin: Path, size: int) -> None:
    if size > cap_bytes():
        raise EdgekitError(
            f"{origin} unpacks to {size / 1e9:.3g} GB, and the cache holds {cap_bytes() / 1e9:g} GB. "
            "Set EDGEKIT_CACHE_GB to more."
        )
