"""The seconds of each command, through the command line and through Python."""

import os
import shutil
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple
from unittest.mock import patch

import edgekit
from benchmarks.records import markdown, recorded
from edgekit.exporting.targets import TARGETS


class Step(NamedTuple):
    command: str
    arguments: tuple[object, ...]
    options: dict[str, object]

    def on_command_line(self) -> None:
        options = [f"--{name}={value}" for name, value in self.options.items()]
        words = [sys.executable, "-m", "edgekit", self.command, *map(str, self.arguments), *options]
        subprocess.run(words, stdout=subprocess.DEVNULL, check=True)

    def in_python(self) -> None:
        getattr(edgekit, self.command)(*self.arguments, **self.options)


def commands_table(data: Path, others: Path, work: Path, recipe: str, only: list[str]) -> str:
    """Each way starts from a cold cache, which its later steps then share. Python has imported edgekit's modules."""
    steps = _steps(data.resolve(), others.resolve(), recipe)
    steps = {name: step for name, step in steps.items() if not only or step.command in only}
    folder = work.resolve() / "commands" / f"{data.name}-{recipe}"
    times = [
        recorded(folder / f"{way}.json", partial(_measure, steps, way, folder / way))
        for way in ("on_command_line", "in_python")
    ]
    rows = [[f"`{name}`", *(f"{way[name]:.1f}" for way in times)] for name in times[0]]
    return markdown([f"`{data.name}`, seconds", "Command line", "Python"], rows)


def _steps(data: Path, others: Path, recipe: str) -> dict[str, Step]:
    exports = {
        f"export --target {target}": Step("export", ("run",), {"target": target, "out": target}) for target in TARGETS
    }
    return {
        "check": Step("check", (data,), {}),
        "distill": Step("distill", (data,), {"recipe": recipe, "out": "run"}),
        "teach": Step("teach", (data,), {"out": "teacher"}),
        "label": Step("label", (data, others), {"out": "labels.csv"}),
        **exports,
        "report": Step("report", ("run",), {}),
        "eval": Step("eval", ("onnx", data), {}),
        "predict": Step("predict", ("onnx", data), {}),
        "compare": Step("compare", ("onnx", "openvino", data), {}),
        "enroll": Step("enroll", ("onnx", others), {"out": "enrolled"}),
        "verify": Step("verify", ("onnx",), {}),
        "bench": Step("bench", ("onnx",), {}),
        **{name: Step(name, (), {}) for name in ("recipes", "cache", "doctor")},
    }


def _measure(steps: dict[str, Step], way: str, folder: Path) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    seconds = {}
    with chdir(folder), patch.dict(os.environ, EDGEKIT_CACHE=str(folder / "cache")):
        for name, step in steps.items():
            getattr(edgekit, step.command)  # imports it
            started = monotonic()
            getattr(step, way)()
            seconds[name] = monotonic() - started
    return seconds
