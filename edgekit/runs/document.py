"""A run's run.json. docs/reference/formats.md describes it."""

from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from edgekit.evaluation.class_figures import ClassFigures
from edgekit.runtime.bundle.manifest import upgraded_support
from edgekit.runtime.inputs.photos import Preprocessing
from edgekit.runtime.scoring.support import SupportSettings
from edgekit.runtime.scoring.unknown import UnknownRule
from edgekit.runtime.storage.documents import RUN_FILE, hash_files, reading, write_json
from edgekit.runtime.storage.schema import from_json
from edgekit.runtime.version import __version__
from edgekit.training.loop import Epoch

RUN_FORMAT = 3


@dataclass(frozen=True)
class TeacherRecord:
    name: str
    size: int
    tune_epochs: int
    val_top1: float


@dataclass(frozen=True)
class Metrics:
    val_top1: float  # percent
    val_count: int
    val_episodes: str | None = None  # such as "5-way 1-shot", where `val_top1` is of episodes of unseen classes
    val_held_out: bool = True  # false if an imported model may have trained on the validation photos
    train_count: int = 0
    unlabelled_count: int = 0
    epochs: list[Epoch] = field(default_factory=list)
    teacher: TeacherRecord | None = None
    teacher_dismissed_after: int | None = None  # an epoch's number; 0 is before training
    figures: ClassFigures | None = None


@dataclass(frozen=True)
class LatencyBudget:
    ms: float
    target: str


@dataclass(frozen=True)
class RunDocument:
    format: int
    task: str
    task_settings: dict[str, Any]  # what the task needs to build its model again
    architecture: str
    attention: str
    pool: str
    classes: list[str]
    preprocessing: Preprocessing
    flip: bool  # whether a mirrored photo keeps its class
    temperature: float
    support: SupportSettings | None  # None in format 1
    unknown: UnknownRule
    budget: LatencyBudget | None
    metrics: Metrics
    versions: dict[str, str]
    thresholds: dict[str, float] = field(default_factory=dict)  # of a multi-label model's classes
    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each

    @classmethod
    def read(cls, folder: Path) -> "RunDocument":
        with reading(folder / RUN_FILE, "finished run", RUN_FORMAT) as stored:
            return from_json(cls, _upgraded(stored) if stored["format"] < 3 else stored)

    def write(self, folder: Path) -> None:
        """Lists all that the folder holds, so it comes last."""
        write_json(folder / RUN_FILE, replace(self, files=hash_files(folder)))


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    head = stored.get("few_shot")
    task = {"task": "fewshot" if head else "classification", "task_settings": head or {}}
    return {"attention": "none", "pool": "auto", "budget": None, **stored, **task, "support": upgraded_support(stored)}


def library_versions(*libraries: str) -> dict[str, str]:
    return {"edgekit": __version__, **{library: version(library) for library in libraries}}
