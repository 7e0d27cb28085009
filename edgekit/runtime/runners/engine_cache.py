"""Built engines on disk. TensorRT may crash on a foreign or damaged one, so it is never shown one."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path

from ..notes import log

_MOST_FILES = 32
_SEAL_BYTES = 32


class CacheEntry:
    """A file named by its key, and sealed with a hash of key and content."""

    def __init__(self, *key: object) -> None:
        self._key = hashlib.sha256(json.dumps(key).encode()).digest()
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "edgekit"
        self.path = Path(os.environ.get("EDGEKIT_CACHE") or home).expanduser() / "edgekit-engines" / self._key.hex()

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
        partial = folder / uuid.uuid4().hex
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            partial.write_bytes(self._seal(content) + content)
            partial.replace(self.path)
            for unused in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime)[_MOST_FILES:]:
                unused.unlink()
        except OSError as error:
            log.warning("Cannot keep the engine in %s (%s). Set EDGEKIT_CACHE to save the next build.", folder, error)
            with suppress(OSError):
                partial.unlink()

    def _seal(self, content: bytes) -> bytes:
        return hashlib.sha256(self._key + content).digest()
