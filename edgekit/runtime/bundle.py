"""Opening a bundle: the folder that `edgekit export` writes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .documents import checked_file, reading
from .errors import EdgekitError
from .photos import Preprocessing
from .runners import ModelFile, Runner, open_runner

BUNDLE_FORMAT = 1
MANIFEST = "manifest.json"
LABELS = "labels.txt"
REFERENCES = "reference/expected.json"


class Bundle:
    """A bundle whose files are checked against their hashes as they are used."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path / MANIFEST, "bundle", BUNDLE_FORMAT) as manifest:
            self.manifest: dict[str, Any] = manifest
            self.target = str(manifest["target"])
            self.precision = str(manifest["precision"])
            self._weight_bits: int | None = manifest["weight_bits"]
            self.classes: list[str] = list(manifest["classes"])
            self.preprocessing = Preprocessing(**manifest["preprocessing"])
            self.unknown_below = float(manifest["unknown"]["threshold"])
            self.tolerances = {key: float(manifest["tolerances"][key]) for key in ("probability", "embedding")}
            self.hashes: dict[str, str] = dict(manifest["files"])
            self.model_files = [str(name) for name in manifest["model_files"]]
            if not self.model_files:
                raise KeyError("the model file")
        if self.file(LABELS).read_text("utf-8").splitlines() != self.classes:
            raise EdgekitError(f"{self.path} is damaged: {LABELS} and {MANIFEST} disagree on the classes.")

    def file(self, name: str) -> Path:
        return checked_file(self.path, name, self.hashes)

    @property
    def model_bytes(self) -> int:
        return sum((self.path / name).stat().st_size for name in self.model_files)

    def open_runner(self, threads: int = 0, plain: bool = False) -> Runner:
        graph, *_ = [self.file(name) for name in self.model_files]
        return open_runner(ModelFile(self.target, graph, self.precision, self._weight_bits), threads, plain)
