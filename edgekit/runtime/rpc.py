"""Calling the runtime in another process, here or on a device: JSON in, JSON out."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from edgekit.runtime.errors import EdgekitError, reported

# Name: the module and function behind it.
_CALLS = {
    "bench": ("measure.benchmark", "bench_bundles"),
    "build": ("cli.probing", "build"),
    "footprint": ("measure.benchmark", "footprint"),
    "probe": ("cli.probing", "probe"),
    "race": ("cli.probing", "race_files"),
    "answers": ("cli.probing", "answers"),
    "verify": ("cli.probing", "verify"),
}
# The working folder leaves the path, since a bundle there must not be able to supply modules.
_LAUNCH = "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; import edgekit.runtime.rpc as c; c.main()"
_RESULT, _MISTAKE = "edgekit-result:", "Error: "


def python_arguments(runtime: str, name: str, arguments: dict[str, Any]) -> list[str]:
    """`runtime` is the folder or the archive that holds the edgekit package."""
    return ["-c", _LAUNCH, runtime, name, json.dumps(arguments)]


def result_of(status: int, stdout: str, stderr: str) -> Any:
    """An engine may print what it likes around the result."""
    if status == 0 and _RESULT in stdout:
        return json.loads(stdout.rpartition(_RESULT)[2].splitlines()[0])
    if status == 2 and _MISTAKE in stderr:
        raise EdgekitError(stderr.rpartition(_MISTAKE)[2].strip())
    last_words = " ".join(stderr.strip().splitlines()[-2:]) or "It may have run out of memory."
    raise EdgekitError(f"The model's process ended with status {status}. {last_words}")


def call_in_fresh_process(name: str, **arguments: Any) -> Any:
    command = [sys.executable, *python_arguments(str(Path(__file__).parents[2]), name, arguments)]
    child = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return result_of(child.returncode, child.stdout, child.stderr)


def main() -> None:
    module, function = _CALLS[sys.argv[2]]
    with reported():
        result = getattr(import_module(f".{module}", __package__), function)(**json.loads(sys.argv[3]))
        print(f"\n{_RESULT}{json.dumps(result, default=asdict)}")
