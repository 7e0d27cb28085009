"""The main job through the command line, as a user runs it."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from benchmarks.records import markdown, recorded


def _edgekit(cache: Path, *arguments: object) -> dict[str, Any]:
    started = monotonic()
    command = [sys.executable, "-m", "edgekit", *map(str, arguments), "--json"]
    output = subprocess.check_output(command, env={**os.environ, "EDGEKIT_CACHE": str(cache)})
    return {**json.loads(output), "wall_seconds": round(monotonic() - started)}


def _distill(data: Path, folder: Path, *options: str) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)  # so the cache is cold, and nothing resumes
    result = _edgekit(folder / "cache", "distill", data, "--out", folder / "run", *options)
    return {**result, "test": _edgekit(folder / "cache", "eval", folder / "run", data)}


def _export(data: Path, folder: Path, target: str) -> dict[str, Any]:
    run = partial(_edgekit, folder / "cache")
    result = run("export", folder / "run", "--target", target, "--out", folder / target, "--force")
    return {**result, "test": run("eval", folder / target, data), "bench": run("bench", folder / target)}


def main_job_table(data_folders: list[Path], work: Path) -> str:
    rows = []
    for data in data_folders:
        for name, options in (("default", ()), ("no-teacher", ("--teacher", "none"))):
            folder = work / f"{data.name}-{name}"
            run = recorded(folder / "distill.json", partial(_distill, data, folder, *options))
            rows.append(
                [data.name, f"`{' '.join(['distill', *options])}`", run["wall_seconds"], run["test"]["top1"], "", ""]
            )
            for target in () if options else ("onnx", "openvino"):
                bundle = recorded(folder / f"{target}.json", partial(_export, data, folder, target))
                step = f"`export --target {target}` ({bundle['precision']})"
                figures = bundle["wall_seconds"], bundle["test"]["top1"], bundle["size_mb"], bundle["bench"]["p50_ms"]
                rows.append([data.name, step, *figures])
    return markdown(["Data", "Command", "Seconds", "Top-1 on `test/`", "MB", "p50 ms"], rows)
