"""Opening a bundle: the folder that `edgekit export` writes."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import HEAD_INPUTS, HEAD_OUTPUT, Floats
from .documents import checked_file, is_inside, reading
from .errors import EdgekitError
from .model import Model
from .photos import Preprocessing
from .runners import ModelFile, Runner, Session, open_runner, open_session
from .support import SHARPNESS, SUPPORT_FILE, Metric, Scorer, Support
from .unknown import UnknownRule

BUNDLE_FORMAT = 2
MANIFEST = "manifest.json"
LABELS = "labels.txt"
REFERENCES = "reference/expected.json"
_USUAL_SPREAD = 0.35
_MOST_PAIRS = 64  # of a query and a class in one call: a head may compare every place with every other


class Bundle(Model):
    """A bundle whose files are checked against their hashes as they are used."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path / MANIFEST, "bundle", BUNDLE_FORMAT) as manifest:
            self.manifest: dict[str, Any] = manifest
            self.target = str(manifest["target"])
            self.precision = str(manifest["precision"])
            self._weight_bits: int | None = manifest["weight_bits"]
            self.classes = list(manifest["classes"])
            self.preprocessing = Preprocessing(**manifest["preprocessing"])
            self.unknown = UnknownRule.read(manifest["unknown"])
            self.tolerances = {key: float(manifest["tolerances"][key]) for key in ("probability", "embedding")}
            self.hashes: dict[str, str] = dict(manifest["files"])
            self.model_files = [str(name) for name in manifest["model_files"]]
            if not self.model_files:
                raise KeyError("the model file")
            # Format 1 has none of these.
            self.seen_classes = list(manifest.get("seen_classes", self.classes))
            self.head_files = [str(name) for name in manifest.get("head_files", [])]
            app = manifest.get("app") or {}
            self.app_sources = [str(name) for name in app.get("sources", [])]
            if app and not is_inside(app["data"]):
                raise ValueError("its app lies outside the bundle")
            self._support: dict[str, Any] | None = manifest.get("support")
            if self.unknown.familiarity and not self._support:
                raise KeyError("support")
            self.graph_suffices = not self._support or self._support["trained"] == len(self.classes)
        if self.file(LABELS).read_text("utf-8").splitlines() != self.classes:
            raise EdgekitError(f"{self.path} is damaged: {LABELS} and {MANIFEST} disagree on the classes.")

    def file(self, name: str) -> Path:
        return checked_file(self.path, name, self.hashes)

    @property
    def model_bytes(self) -> int:
        return sum((self.path / name).stat().st_size for name in (*self.model_files, *self.head_files))

    def open_encoder(self, threads: int = 0, plain: bool = False) -> Runner:
        graph, *_ = [self.file(name) for name in self.model_files]
        return open_runner(ModelFile(self.target, graph, self.precision, self._weight_bits), threads, plain)

    def open_scorer(self, threads: int = 0, plain: bool = False) -> Scorer:
        if not self._support:
            none = np.zeros(0, np.int64)
            return Scorer(Support("cosine", SHARPNESS / _USUAL_SPREAD, 0, len(self.classes), np.zeros((0, 0)), none))
        with reading(self.path / MANIFEST, "bundle", BUNDLE_FORMAT):
            support = Support.load(self.file(SUPPORT_FILE), self._support)
            if len(support.prototypes) != len(self.classes):
                raise ValueError(f"{SUPPORT_FILE} has other classes")
        heads = [self.file(name) for name in self.head_files]
        return Scorer(support, open_head(ModelFile(self.target, heads[0]), threads, plain) if heads else None)


def open_head(file: ModelFile, threads: int = 0, plain: bool = False) -> Metric:
    return partial(_run_head, open_session(file, threads, plain))


def _run_head(head: Session, queries: Floats, prototypes: Floats) -> Floats:
    step = max(_MOST_PAIRS // max(len(prototypes), 4), 1)
    feeds = (dict(zip(HEAD_INPUTS, (queries[i : i + step], prototypes))) for i in range(0, len(queries), step))
    return np.concatenate([head.run(feed)[HEAD_OUTPUT] for feed in feeds])
