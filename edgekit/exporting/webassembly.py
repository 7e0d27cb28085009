"""Timing candidates as a browser will run them. Whether INT8 is faster there depends on the model."""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

from filelock import FileLock

from edgekit.exporting.precision import DeviceTimer
from edgekit.exporting.targets.conversion import ConvertedModel
from edgekit.runtime.arrays import Shape
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.storage.cache import cache_folder

_HERE = Path(__file__).parent
_INSTALL_SECONDS = 120


def webassembly_timer(shape: Shape) -> DeviceTimer | None:
    """It runs the web library's own engine under Node.js. None where that cannot be had."""
    folder, npm = cache_folder() / "edgekit-webassembly", shutil.which("npm")
    if npm and shutil.which("node"):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if _has_engine(folder, npm):
                shutil.copy(_HERE / "webassembly.mjs", folder)
                return partial(_timed, folder / "webassembly.mjs", shape)
    log.warning("Without Node.js and npm's onnxruntime-web, nothing is timed for the browser. The smaller file ships.")
    return None


def _has_engine(folder: Path, npm: str) -> bool:
    if not (folder / "installed").exists():
        log.info("Fetching onnxruntime-web with npm, to time the model in WebAssembly")
        shutil.copy(_HERE / "apps/web/package.json", folder)
        command = [npm, "install", "--prefer-offline", "--no-audit", "--ignore-scripts"]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, timeout=_INSTALL_SECONDS, check=True)
        except subprocess.SubprocessError:
            return False
        (folder / "installed").touch()
    return True


def _timed(script: Path, shape: Shape, models: list[ConvertedModel]) -> list[tuple[float, str] | None]:
    command = ["node", *map(str, (script, *shape, *(model.model.path for model in models)))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EdgekitError("Node.js cannot run the model in WebAssembly. Upgrade it, or choose a --precision.")
    return [(round(ms, 2), "WebAssembly in Node.js") for ms in json.loads(done.stdout)]
