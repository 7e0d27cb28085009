"""edgekit beside timm's own training, on the same photos and cores."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import matplotlib.figure
from matplotlib.ticker import LogLocator

import edgekit
from benchmarks.records import link, markdown, over_seeds, recorded, timed_module
from benchmarks.stock import PEERS
from edgekit.data.readers.layouts import find_splits

TIERS = ("fast", "default", "accurate")
# Options of `distill`. A tier's row "alone" has no teacher, and gets the wall time that the tier took.
OWN = {
    "quick": ("--minutes", "1.5"),
    **{tier: ("--recipe", tier) for tier in TIERS},
    **{f"{tier}-alone": ("--recipe", tier, "--teacher", "none") for tier in TIERS[:2]},
}
ROWS = [*PEERS, *OWN]


@dataclass(frozen=True)
class Comparison:
    data: Path
    work: Path
    exports: bool = True
    target: str = "openvino"  # the engine of the stock path's INT8 file too

    def folder(self, row: str, seed: int = 0) -> Path:
        return self.work / self.data.name / f"{row}-{seed}"

    def measure(self, rows: list[str], seeds: int) -> None:
        """Each in a process of its own, from a cold cache. Start-up counts, and testing does not."""
        for seed in range(seeds):
            for row in rows:
                job = self._peer if row in PEERS else self._own
                recorded(self.folder(row, seed).with_suffix(".json"), partial(job, row, seed))

    def results(self) -> dict[str, list[dict[str, Any]]]:
        """All that have been measured, by this command or an earlier one."""
        files = {row: sorted((self.work / self.data.name).glob(f"{row}-?.json")) for row in ROWS}
        return {row: [recorded(file, dict) for file in found] for row, found in files.items() if found}

    def table(self) -> str:
        rows = [
            [_title(row), len(runs), *(_summary(runs, key) for key in ("seconds", "top1", "export_seconds"))]
            for row, runs in self.results().items()
        ]
        return markdown([f"`{self.data.name}`", "Seeds", "Seconds", "Top-1", "Export, seconds"], rows)

    def plot(self, milliseconds: dict[str, float]) -> Path:
        """Accuracy against latency, for the rows that were timed."""
        figure = matplotlib.figure.Figure((7, 3.6), layout="constrained")
        axes, results = figure.subplots(), self.results()
        for row, ms in milliseconds.items():
            top1 = [run["top1"] for run in results[row]]
            axes.scatter([ms] * len(top1), top1, color="grey" if row in PEERS else "tab:blue")
            axes.annotate(_name(row), (ms, mean(top1)), (7, -3), textcoords="offset points", size=9)
        axes.set(xscale="log", xlabel="Milliseconds a photo, one thread", ylabel=f"Top-1 on {self.data.name}/test, %")
        axes.margins(0.35, 0.1)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
        figure.savefig(out := self.work / f"{self.data.name}.png", dpi=110)
        return out

    def _peer(self, row: str, seed: int) -> dict[str, Any]:
        weights = self.folder(row, seed) / "student.pt"
        seconds = timed_module("benchmarks.stock", row, self.data, seed, weights)
        return {"seconds": seconds, "top1": PEERS[row].top1(weights, self.data)}

    def _own(self, row: str, seed: int) -> dict[str, Any]:
        folder = self.folder(row, seed)
        shutil.rmtree(folder, ignore_errors=True)  # so that nothing is cached or resumes
        run = partial(timed_module, "edgekit", cache=folder / "cache")
        options: list[object] = ["--out", folder / "run", "--seed", seed, *OWN[row]]
        if (tier := row.removesuffix("-alone")) != row:
            taught = recorded(self.folder(tier, seed).with_suffix(".json"), partial(self._own, tier, seed))
            options += ["--minutes", taught["seconds"] / 60]
        seconds = run("distill", self.data, *options)
        shutil.rmtree(folder / "cache")
        if not self.exports or row not in TIERS:
            return {"seconds": seconds, "top1": edgekit.eval(folder / "run", self.data).top1}
        export_seconds = run("export", folder / "run", "--target", self.target, "--out", folder / "bundle")
        top1 = edgekit.eval(folder / "bundle", self.data).top1
        return {"seconds": seconds, "top1": top1, "export_seconds": export_seconds}


def with_few_photos(data: Path, work: Path, shots: int) -> Path:
    """The same test photos, and the first training photos of each class."""
    out, splits = work / "data" / f"{data.name}-{shots}", find_splits(data)
    for source in splits["train"].path.iterdir():
        link(source, out / "train" / source.name, sorted(photo.name for photo in source.iterdir())[:shots])
    link(splits["test"].path.parent, out, [splits["test"].path.name])
    return out


def _summary(runs: list[dict[str, Any]], key: str) -> str:
    values = [run[key] for run in runs if key in run]
    return "" if not values else over_seeds(values) if key == "top1" else f"{mean(values):.0f}"


def _name(row: str) -> str:
    return (
        f"timm {row.replace('-tuned', ', tuned')}"
        if row in PEERS
        else f"edgekit {row.replace('-alone', ', no teacher')}"
    )


def _title(row: str) -> str:
    return f"{_name(row)}: `{' '.join(OWN[row])}`" if row == "quick" else _name(row)
