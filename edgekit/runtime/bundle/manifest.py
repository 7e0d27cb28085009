"""A bundle's manifest.json. docs/reference/formats.md describes it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Dict, List, Optional

from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.scoring.support import SupportSettings
from edgekit.runtime.scoring.unknown import UnknownRule
from edgekit.runtime.storage.documents import MANIFEST, hash_files, is_inside, reading, write_json
from edgekit.runtime.storage.schema import from_json

BUNDLE_FORMAT = 3
# Formats 1 and 2 left these to the code. They must never change, or stored bundles would answer differently.
_FORMAT_2_ENROLMENT = {"pull": 7.5, "likeness": 3.6, "handicap": 1.2}
FORMAT_1_SCALE = 6 / 0.35


@dataclass(frozen=True)
class Tolerances:
    """How far `verify` lets an output stray."""

    probability: float
    embedding: float  # relative to its length


@dataclass(frozen=True)
class Accuracy:
    """Of the model file on validation photos, in percent or points."""

    val_top1: float
    val_ci95: float
    val_count: int
    agreement: float  # with the float model
    drop: float
    drop_ci95: float
    changed_photos: int
    held_out: bool
    engine: str
    stands_in_for: Optional[str]
    ece: Optional[float] = None
    val_way: Optional[int] = None  # the number of classes, if the photos were one few-shot episode
    class_drop: float = 0.0  # the largest clear loss of recall in one class
    figures: Optional[Dict[str, Any]] = None  # balanced accuracy, the weakest classes and the like
    recalls: List[Dict[str, Any]] = field(default_factory=list)  # what each goal of `--recall` came to


@dataclass(frozen=True)
class AppFiles:
    name: str
    sources: List[str]
    data: str  # the folder in which the library looks for its model


@dataclass(frozen=True)
class Manifest:
    format: int
    task: str
    target: str
    precision: str
    weight_bits: Optional[int]
    model_files: List[str]  # the one to open comes first
    head_files: List[str]
    architecture: str
    run_id: str
    classes: List[str]
    seen_classes: List[str]  # the run's, which enrolment does not change
    preprocessing: Preprocessing
    unknown: UnknownRule
    support: Optional[SupportSettings]  # None in format 1, and in the plain form
    tolerances: Tolerances
    app: Optional[AppFiles]
    accuracy: Accuracy
    # A record of the export, which the runtime only carries along.
    checks: Dict[str, Any]
    max_drop: float
    candidates: List[Dict[str, Any]]
    sensitivity: Dict[str, float]
    profile: Dict[str, Any]
    versions: Dict[str, str]
    plain: bool = False
    thresholds: Dict[str, float] = field(default_factory=dict)  # the probability from which a class is answered
    files: Dict[str, str] = field(default_factory=dict)  # the SHA-256 of each

    def __post_init__(self) -> None:
        if not self.model_files or (self.unknown.familiarity and not self.support):
            raise ValueError("it lacks the model file or `support`")
        if not self.thresholds.keys() <= set(self.classes) or not all(0 < p <= 1 for p in self.thresholds.values()):
            raise ValueError("its thresholds are not probabilities of its classes")
        if self.app and not is_inside(self.app.data):
            raise ValueError("its app lies outside the bundle")

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        with reading(folder / MANIFEST, "bundle", BUNDLE_FORMAT) as stored:
            return from_json(cls, _upgraded(stored) if stored["format"] < 3 else stored)

    def write(self, folder: Path) -> None:
        """Lists all that the folder holds, so it comes last."""
        write_json(folder / MANIFEST, replace(self, format=BUNDLE_FORMAT, files=hash_files(folder)))


def upgraded_support(stored: dict[str, Any]) -> dict[str, Any] | None:
    """The `support` of a run or a bundle of format 1 or 2, as it is stored today."""
    return {**_FORMAT_2_ENROLMENT, **stored["support"]} if stored.get("support") else None


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    task = "fewshot" if stored["accuracy"].get("val_way") else "classification"
    absent = {"head_files": [], "seen_classes": stored["classes"], "app": None, "checks": {}}
    return {**absent, **stored, "task": task, "support": upgraded_support(stored)}
