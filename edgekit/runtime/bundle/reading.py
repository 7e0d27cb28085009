"""Opening a bundle: the folder that `edgekit export` writes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgekit.runtime.arrays import HEAD_INPUTS, HEAD_OUTPUT, Floats
from edgekit.runtime.bundle.manifest import BUNDLE_FORMAT, FORMAT_1_SCALE, Manifest
from edgekit.runtime.engines import ENGINES, StandIn, open_runner, open_session
from edgekit.runtime.engines.base import DEFAULT_OPTIONS, EngineOptions, ModelFile, Runner, Session
from edgekit.runtime.errors import EdgekitError, look_up
from edgekit.runtime.model import Model
from edgekit.runtime.scoring.decision import decision_for
from edgekit.runtime.scoring.support import SUPPORT_FILE, Metric, Scorer, Support, SupportSettings
from edgekit.runtime.storage.documents import MANIFEST, checked_file, reading

LABELS = "labels.txt"
REFERENCES = "reference/expected.json"
_MOST_PAIRS = 64  # of a query and a class in one call: a head may compare every place with every other


class Bundle(Model):
    """A bundle whose files are checked against their hashes as they are used."""

    def __init__(self, path: str | Path, stand_in: StandIn | None = None) -> None:
        self.path, self._stand_in = Path(path), stand_in
        self.manifest = manifest = Manifest.read(self.path)
        self.classes, self.seen_classes = manifest.classes, manifest.seen_classes
        self.preprocessing, self.unknown = manifest.preprocessing, manifest.unknown
        self.decision = decision_for(manifest.task, self.classes, manifest.thresholds)
        self.serves_threads = look_up("target", manifest.target, ENGINES).serves_threads
        self.has_prototype_classes = manifest.support is not None and manifest.support.trained != len(self.classes)
        if self.file(LABELS).read_text("utf-8").splitlines() != self.classes:
            raise EdgekitError(f"{self.path} is damaged: {LABELS} and {MANIFEST} disagree on the classes.")

    def file(self, name: str) -> Path:
        return checked_file(self.path, name, self.manifest.files)

    @property
    def model_bytes(self) -> int:
        names = (*self.manifest.model_files, *self.manifest.head_files)
        return sum((self.path / name).stat().st_size for name in names)

    def model_file(self) -> ModelFile:
        manifest = self.manifest
        graph, *_ = [self.file(name) for name in manifest.model_files]
        return ModelFile(manifest.target, graph, manifest.precision, manifest.weight_bits, manifest.plain)

    def open_encoder(self, options: EngineOptions = DEFAULT_OPTIONS) -> Runner:
        return open_runner(self.model_file(), options, self._stand_in)

    def open_scorer(self, options: EngineOptions = DEFAULT_OPTIONS) -> Scorer:
        if self.manifest.plain:
            raise EdgekitError("A plain bundle gives no embedding, which this needs. Export the run without --plain.")
        if self.manifest.support is None:
            return Scorer(Support.empty(SupportSettings("cosine", FORMAT_1_SCALE, 0, len(self.classes))))
        with reading(self.path / MANIFEST, "bundle", BUNDLE_FORMAT):
            support = Support.load(self.file(SUPPORT_FILE), self.manifest.support)
            if len(support.prototypes) != len(self.classes):
                raise ValueError(f"{SUPPORT_FILE} has other classes")
        heads = [ModelFile(self.manifest.target, self.file(name)) for name in self.manifest.head_files]
        options = replace(options, classes=len(self.classes))
        return Scorer(support, open_head(heads[0], options, self._stand_in) if heads else None)


def open_head(file: ModelFile, options: EngineOptions, stand_in: StandIn | None) -> Metric:
    return partial(_run_head, open_session(file, options, stand_in))


def _run_head(head: Session, queries: Floats, prototypes: Floats) -> Floats:
    # An engine that is built for fixed sizes then has room for many more classes.
    step = 1 if head.builds_slowly else max(_MOST_PAIRS // max(len(prototypes), 4), 1)
    feeds = (dict(zip(HEAD_INPUTS, (queries[i : i + step], prototypes))) for i in range(0, len(queries), step))
    return np.concatenate([head.run(feed)[HEAD_OUTPUT] for feed in feeds])
