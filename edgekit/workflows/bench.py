"""`edgekit bench`."""

import json
import subprocess
import sys
from pathlib import Path

from edgekit.progress import log
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.timing import BenchResult
from edgekit.workflows.opening import open_bundle

_MAX_BATCH = 4096


def bench(
    *bundles: str | Path, threads: int = 1, batch: int = 1, seconds: float = 2.0, photo: str | Path | None = None
) -> list[BenchResult]:
    """Times each bundle in a fresh process, so that load time and memory are the bundle's own.

    `threads` 0 uses all cores. `photo` replaces the bundle's own image in the photo-to-label time.
    """
    if threads < 0 or not 1 <= batch <= _MAX_BATCH or not 0 < seconds < float("inf"):
        raise EdgekitError(f"--threads must be 0 or more, --batch from 1 to {_MAX_BATCH}, and --seconds above 0.")
    for bundle in bundles:
        open_bundle(bundle)
    results = []
    for bundle in bundles:
        log.info("Timing %s", bundle)
        request = {
            "path": str(bundle),
            "threads": threads,
            "batch": batch,
            "seconds": seconds,
            "photo": photo and str(photo),
        }
        # -P: a bundle in the working folder must not be able to supply modules.
        command = [sys.executable, "-P", "-m", "edgekit.runtime.timing"]
        child = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=False)
        if child.returncode:
            raise EdgekitError(child.stderr.strip() or f"Timing {bundle} crashed. Try a smaller --batch.")
        results.append(BenchResult(**json.loads(child.stdout.splitlines()[-1])))
    return results
