"""Classes that a model never trained on, through its exported INT8 file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import edgekit
from benchmarks.records import link, markdown, trained
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.arrays import Indices, Outputs
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.inputs.files import walk_photos
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.scoring.support import Scorer, Support
from edgekit.runtime.storage.documents import MANIFEST

_DRAWS, _SHOT, _WAY = 100, 5, 10


def fewshot_table(data: Path, work: Path, changes: dict[str, Any]) -> str:
    classes, folder = _classes(data), work / f"{data.name}-fewshot"
    link(data / "train", folder / "data/base", [name for name in classes if name not in classes[3::4]])
    link(data / "test", folder / "data/novel", classes[3::4])
    run = trained(folder / "data", folder, recipe="fewshot", overrides=changes)
    rows = []
    for name, model in (("Run", run), ("ONNX bundle, INT8", _int8(run))):
        results = [edgekit.eval(model, folder / "data", way=5, shot=shot) for shot in (1, 5)]
        rows.append([name, *(f"{result.top1:.1f} ± {result.ci95:.1f}" for result in results)])
    return markdown(["Model", "5-way 1-shot", "5-way 5-shot"], rows)


def enrolment_table(data: Path, other: Path, work: Path) -> str:
    """Means over draws of the enrolled photos. All queries come from test/."""
    classes, folder = _classes(data), work / f"{data.name}-enrolment"
    new = classes[9::10]
    link(data / "train", folder / "data/train", [name for name in classes if name not in new])
    bundle = Bundle(_int8(trained(folder / "data", folder)))
    support, random = bundle.open_scorer().support, np.random.default_rng(0)
    old_photos, (examples, example_labels) = (
        _embed(bundle, data, "test", bundle.classes),
        _embed(bundle, data, "train", new),
    )
    new_queries, new_labels = _embed(bundle, data, "test", new)
    before = 100 * (old_photos[0].probabilities.argmax(1) == old_photos[1]).mean()
    rows = [["The trained classes, before", f"{before:.1f}"]]
    for shot in (_SHOT, 1):
        scores = []
        for _ in range(_DRAWS):
            grown = _enrolled(support, examples, _draw(example_labels, range(len(new)), shot, random))
            scores.append([_top1(grown, *old_photos), _top1(grown, new_queries, new_labels + support.settings.trained)])
        for subject, column in zip(("trained", "enrolled"), np.transpose(scores), strict=True):
            rows.append([f"The {subject} classes, with {len(new)} enrolled from {shot} each", _spread(column)])

    queries, labels = _embed(bundle, other, "test", _classes(other))
    sources = {"train": _embed(bundle, other, "train", _classes(other)), "test": (queries, labels)}
    for split, (examples, example_labels) in sources.items():
        accuracies = []
        for _ in range(_DRAWS):
            chosen = np.sort(random.choice(labels.max() + 1, _WAY, replace=False))
            shown = _draw(example_labels, chosen, _SHOT, random)
            asked = np.setdiff1d(np.flatnonzero(np.isin(labels, chosen)), shown if split == "test" else [])
            replaced, some = _enrolled(support.emptied(), examples, shown), Outputs(*(out[asked] for out in queries))
            accuracies.append(_top1(replaced, some, np.searchsorted(chosen, labels[asked])))
        rows.append(
            [f"`--replace` with {_WAY} `{other.name}` classes, {_SHOT} each from `{split}/`", _spread(accuracies)]
        )
    return markdown(["Case", "Top-1 ± the standard deviation over draws"], rows)


def _classes(data: Path) -> list[str]:
    return sorted(path.name for path in find_splits(data)["train"].path.iterdir() if path.is_dir())


def _int8(run: Path) -> Path:
    out = run.with_name("bundle")
    return out if (out / MANIFEST).exists() else edgekit.export(run, target="onnx", precision="int8", out=out).bundle


def _embed(bundle: Bundle, data: Path, split: str, classes: Sequence[str]) -> tuple[Outputs, Indices]:
    folder = find_splits(data)[split].path
    paths = [list(walk_photos(folder / name)) for name in classes]
    answers: list[Any] = Predictor(bundle).predict(path for own in paths for path in own)
    outputs = Outputs(np.stack([a.probabilities for a in answers]), np.stack([a.embedding for a in answers]))
    return outputs, np.arange(len(classes)).repeat([len(own) for own in paths])


def _draw(labels: Indices, classes: Iterable[int], shot: int, random: np.random.Generator) -> Indices:
    """Positions, [classes, shot]."""
    return np.array([random.choice(np.flatnonzero(labels == label), shot, replace=False) for label in classes])


def _enrolled(support: Support, examples: Outputs, rows: Indices) -> Support:
    for own in rows:
        support = support.with_photos(len(support.counts), examples.embedding[own])
    return support


def _top1(support: Support, queries: Outputs, labels: Indices) -> float:
    return 100 * float((Scorer(support).probabilities(queries).argmax(1) == labels).mean())


def _spread(values: Any) -> str:
    return f"{np.mean(values):.1f} ± {np.std(values):.1f}"
