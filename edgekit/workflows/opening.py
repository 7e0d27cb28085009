"""Opening a MODEL argument, which is a run or a bundle. Only a run needs torch."""

from pathlib import Path

from edgekit.runtime.bundle import MANIFEST, Bundle
from edgekit.runtime.documents import RUN_FILE
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.model import Model


def is_run(folder: Path) -> bool:
    return (folder / RUN_FILE).exists() and not (folder / MANIFEST).exists()


def open_model(path: str | Path) -> Model:
    folder = Path(path)
    if (folder / MANIFEST).exists():
        return Bundle(folder)
    if not is_run(folder):
        problem = f"it has neither {MANIFEST} nor {RUN_FILE}" if folder.is_dir() else "there is no such folder"
        raise EdgekitError(
            f"{folder} is not a bundle or a finished run: {problem}. Name what `export` or `distill` wrote."
        )
    from edgekit.training.runs import Run

    return Run(folder)


def open_bundle(path: str | Path) -> Bundle:
    if is_run(Path(path)):
        raise EdgekitError(f"{path} is a run, not a bundle. Make one with `edgekit export --target onnx`.")
    return Bundle(path)
