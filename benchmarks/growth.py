"""A model without every fifth class meets those classes: as unknown ones, by enrolment, and by `distill --from`."""

import resource
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import edgekit
from benchmarks.records import link, markdown, recorded, timed_module, trained
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.arrays import Indices, Outputs
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.inputs.files import walk_photos
from edgekit.runtime.prediction import Prediction
from edgekit.runtime.predictor import Predictor
from edgekit.runtime.scoring.collisions import MAX_LOSS, Collision, settled
from edgekit.runtime.scoring.support import Scorer
from edgekit.runtime.storage.documents import MANIFEST

_DRAWS, _SHOT, _EXAMPLES_EACH, _FOREIGN_PHOTOS = 100, 5, 15, 500


@dataclass(frozen=True)
class Growth:
    data: Path
    work: Path
    tier: str
    precision: str = "auto"

    @property
    def folder(self) -> Path:
        return self.work / f"{self.data.name}-growth-{self.tier}"

    @cached_property
    def new_classes(self) -> list[str]:
        return sorted(path.name for path in (self.data / "train").iterdir())[2::5]

    @cached_property
    def run(self) -> Path:
        for split in (split for split in ("train", "val", "test") if (self.data / split).exists()):
            names = [path.name for path in (self.data / split).iterdir() if path.name not in self.new_classes]
            link(self.data / split, self.folder / "data" / split, names)
        return trained(self.folder / "data", self.folder, recipe=self.tier)

    @cached_property
    def predictor(self) -> Predictor:
        if not (self.folder / "bundle" / MANIFEST).exists():
            edgekit.export(self.run, target="openvino", precision=self.precision, out=self.folder / "bundle")
        return Predictor(self.folder / "bundle")

    @cached_property
    def tested(self) -> tuple[list[Prediction], Any]:
        """The answers for test/, and each photo's class by name."""
        photos = find_splits(self.data)["test"].photos()
        return self.predictor.predict([photo.path for photo in photos]), np.array([photo.label for photo in photos])

    def unknown_table(self, foreign: list[Path]) -> str:
        answers, names = self.tested
        genuine, unseen = (
            [a for a, name in zip(answers, names, strict=True) if (name in self.new_classes) == is_new]
            for is_new in (False, True)
        )
        others = {"Unseen classes": unseen}
        for folder in foreign:
            paths = list(walk_photos(folder))
            others[f"{folder.parent.name}/{folder.name}"] = self.predictor.predict(
                paths[:: 1 + len(paths) // _FOREIGN_PHOTOS]
            )
        limit = np.quantile([answer.margin for answer in genuine], 0.05)
        rows = [["Its own classes", len(genuine), _percent([a.unknown for a in genuine]), "5.0", "", ""]]
        for name, own in others.items():
            truth = [True] * len(genuine) + [False] * len(own)
            areas = [roc_auc_score(truth, [getattr(a, key) for a in genuine + own]) for key in ("margin", "confidence")]
            flagged = _percent([a.unknown for a in own]), _percent([a.margin < limit for a in own])
            rows.append([name, len(own), *flagged, *(f"{area:.3f}" for area in areas)])
        return markdown(["Photos", "Count", "Flagged, %", "At 5% of genuine", "AUROC", "AUROC of the confidence"], rows)

    def enrolment_table(self) -> str:
        """Means over the draws of classes and photos that are not refused. The queries are test/."""
        answers, names = self.tested
        queries, old, random = _outputs(answers), self.predictor.classes, np.random.default_rng(0)
        folders = {name: self.data / "train" / name for name in self.new_classes}
        examples = {
            n: _outputs(self.predictor.predict(list(walk_photos(f))[:_EXAMPLES_EACH])) for n, f in folders.items()
        }
        is_old, start = np.isin(names, old), Bundle(self.folder / "bundle").open_scorer().support
        before, rows = 100 * (np.array(old)[queries.probabilities.argmax(1)] == names)[is_old].mean(), []
        for count in (5, 10):
            outcomes = []
            for _ in range(_DRAWS):
                chosen, support = random.choice(self.new_classes, count, replace=False).tolist(), start
                shown = {
                    name: _some(examples[name], random.permutation(len(examples[name].embedding))[:_SHOT])
                    for name in chosen
                }
                for outputs in shown.values():
                    support = support.with_photos(len(support.counts), outputs.embedding)
                try:
                    support, outlook = settled(support, old + chosen, shown, MAX_LOSS)
                except Collision:
                    continue
                right = 100 * (np.array(old + chosen)[Scorer(support).probabilities(queries).argmax(1)] == names)
                outcomes.append(
                    [outlook.loss or 0, before - right[is_old].mean(), right[np.isin(names, chosen)].mean()]
                )
            means = [f"{value:.1f}" for value in np.mean(outcomes, 0)] if outcomes else [""] * 3
            rows.append([count, _DRAWS - len(outcomes), *means])
        return markdown(["Classes enrolled", "Refused, %", "Forecast loss", "Real loss", "Top-1 of the new"], rows)

    def continuing_table(self) -> str:
        options = {"anew": ["--recipe", self.tier], "continued": ["--from", str(self.run)]}
        results = {
            name: recorded(self.folder / f"{name}.json", partial(self._train, name, own))
            for name, own in options.items()
        }
        rows = [[name, f"{result['seconds']:.0f}", f"{result['top1']:.1f}"] for name, result in results.items()]
        return markdown(["With all classes", "Processor seconds", "Top-1"], rows)

    def _train(self, name: str, options: list[str]) -> dict[str, Any]:
        started, out = _processor_seconds(), self.folder / name
        timed_module(
            "edgekit",
            "distill",
            self.data,
            "--out",
            out,
            *options,
            "--set=report=false",
            cache=out.with_suffix(".cache"),
        )
        return {"seconds": _processor_seconds() - started, "top1": edgekit.eval(out, self.data).top1}


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _outputs(answers: list[Any]) -> Outputs:
    return Outputs(np.stack([a.probabilities for a in answers]), np.stack([a.embedding for a in answers]))


def _some(outputs: Outputs, rows: Indices) -> Outputs:
    return Outputs(*(output[rows] for output in outputs))


def _percent(flags: list[bool]) -> str:
    return f"{100 * np.mean(flags):.1f}"
