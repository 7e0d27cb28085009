"""The one folder under which edgekit caches anything."""

import os
import sys
from pathlib import Path

_USUAL_PLACES = {"darwin": "~/Library/Caches/edgekit", "win32": "~/AppData/Local/edgekit/edgekit/Cache"}


def cache_folder() -> Path:
    usual = _USUAL_PLACES.get(sys.platform) or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgekit")
    return Path(os.environ.get("EDGEKIT_CACHE") or usual).expanduser()
