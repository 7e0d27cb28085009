"""Built engines on disk. TensorRT may crash on a foreign or damaged one, so it is never shown one."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress

from edgekit.runtime.logs import log
from edgekit.runtime.storage.cache import cache_folder
from edgekit.runtime.storage.documents import write_atomically

_MOST_FILES = 32
_SEAL_BYTES = 32


class CacheEntry:
    """A file named by its key, and sealed with a hash of key and content."""

    def __init__(self, *key: object) -> None:
        self._key = hashlib.sha256(json.dumps(key).encode()).digest()
        self.path = cache_folder() / "edgekit-engines" / self._key.hex()

    def read(self) -> bytes | None:
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):  # a read-only cache still serves
            os.utime(self.path)
        content = stored[_SEAL_BYTES:]
        return content if stored[:_SEAL_BYTES] == self._seal(content) else None

    def write(self, content: bytes) -> None:
        folder = self.path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(self.path, self._seal(content) + content)
            for unused in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime)[_MOST_FILES:]:
                unused.unlink()
        except OSError as error:
            log.warning("Cannot keep the engine in %s (%s). Set EDGEKIT_CACHE to save the next build.", folder, error)

    def _seal(self, content: bytes) -> bytes:
        return hashlib.sha256(self._key + content).digest()
