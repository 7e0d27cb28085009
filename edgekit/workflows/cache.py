"""`edgekit cache`."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from edgekit.data.cache import cap_bytes, evict, stored_bytes
from edgekit.runtime.engines.trt.cache import CacheEntry
from edgekit.runtime.storage.cache import cache_folder


@dataclass(frozen=True)
class CacheResult:
    folder: Path
    size_mb: float
    cap_mb: float
    freed_mb: float


def cache(clear: bool = False) -> CacheResult:
    """Where decoded photos and teachers' outputs are kept. `clear` deletes them, and TensorRT's engines."""
    before = stored_bytes()
    if clear:
        evict(-1, spare_used=False)
        shutil.rmtree(CacheEntry().path.parent, ignore_errors=True)
    after = stored_bytes()
    return CacheResult(cache_folder(), *(round(size / 1e6, 1) for size in (after, cap_bytes(), before - after)))
