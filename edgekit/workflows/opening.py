"""Opening a MODEL argument, which is a run or a bundle. Only a run needs torch."""

from pathlib import Path

from edgekit.exporting.targets import TARGETS
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.engines.base import EngineOptions, EngineUnavailable, ModelFile, Session
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.model import Model
from edgekit.runtime.storage.documents import MANIFEST, RUN_FILE, is_run


def open_model(path: str | Path) -> Model:
    """For answers, not for timing: where a bundle's engine cannot run on this host, a stand-in does, and says so."""
    folder = Path(path)
    if (folder / MANIFEST).exists():
        return Bundle(folder, _announced_stand_in)
    if not is_run(folder):
        problem = f"it has neither {MANIFEST} nor {RUN_FILE}" if folder.is_dir() else "there is no such folder"
        raise EdgekitError(
            f"{folder} is not a bundle or a finished run: {problem}. Name what `export` or `distill` wrote."
        )
    from edgekit.runs.reading import Run

    return Run(folder)


def open_bundle(path: str | Path, allow_stand_in: bool = False) -> Bundle:
    if is_run(Path(path)):
        raise EdgekitError(f"{path} is a run, not a bundle. Make one with `edgekit export --target onnx`.")
    return Bundle(path, _announced_stand_in if allow_stand_in else None)


def _announced_stand_in(file: ModelFile, options: EngineOptions, absence: EngineUnavailable) -> Session:
    if (stand_in := TARGETS[file.target].stand_in) is None:
        raise absence
    session = stand_in(file, options, absence)
    log.warning("%s", absence)
    return session
