"""What a run's report is made of, kept in the run. It needs no torch, so that `bench` can refresh the page."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import time
from typing import Any

from edgekit.data.cache import fingerprint
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.logs import log
from edgekit.runtime.storage.cache import cache_folder
from edgekit.runtime.storage.documents import RUN_FILE, write_atomically
from edgekit.runtime.version import __version__

REPORT = "report.html"
_FOLDER, _ANALYSIS = "report-data", "analysis.json"
_KEPT_OF_A_MANIFEST = ("run_id", "target", "precision", "accuracy", "candidates", "sensitivity", "unknown")


def record_analysis(run: Path, analysis: dict[str, Any]) -> None:
    _write(run / _FOLDER / _ANALYSIS, json.dumps(analysis | {"edgekit": __version__}))
    refresh(run)


def record_export(run: Path, bundle: Bundle, verified_with: str | None) -> None:
    record = {key: value for key, value in asdict(bundle.manifest).items() if key in _KEPT_OF_A_MANIFEST}
    record |= {"path": str(bundle.path), "model": bundle.manifest.model_files[0].partition("/")[0], "time": time()}
    record["verified_with"] = verified_with
    try:
        # One record for each place, so that an export over an older one replaces it.
        _write(
            run / _FOLDER / f"export-{fingerprint(str(bundle.path.resolve()))}.json", json.dumps(record | _id(bundle))
        )
        _write(_pointer(bundle), str(run.resolve()))
        refresh(run)
    except OSError as error:  # the run may be read-only
        log.info("The run's report is not refreshed: %s", error)


def record_measurement(bundle: Bundle, kind: str, result: dict[str, Any]) -> None:
    """Adds it to the report of the bundle's run, if that is at hand. A bundle itself holds no path."""
    runs = [path.parent for path in Path("runs").glob(f"*/{RUN_FILE}")]
    with suppress(OSError):
        runs.append(Path(_pointer(bundle).read_text("utf-8")))
    for run in {run.resolve() for run in runs}:
        for file, record in _exports(run).items():
            if record.items() >= _id(bundle).items():
                with suppress(OSError):
                    _write(file, json.dumps(record | {kind: result}, default=str))
                    refresh(run)


def discard_stale_report(run: Path, run_id: str) -> None:
    """That of a run which this one replaced, where no new report took its place."""
    if _read(run / _FOLDER / _ANALYSIS).get("run_id", run_id) != run_id:
        (run / REPORT).unlink(missing_ok=True)
        (run / _FOLDER / _ANALYSIS).unlink()


def is_outdated(run: Path) -> bool:
    """Whether another release analysed the run. Its page then stays until something with torch writes both anew."""
    analysis = _read(run / _FOLDER / _ANALYSIS)
    return bool(analysis) and analysis.get("edgekit") != __version__


def refresh(run: Path) -> None:
    if not is_outdated(run) and (analysis := _read(run / _FOLDER / _ANALYSIS)):
        from edgekit.reporting.page import render

        exports = [record for record in _exports(run).values() if record.get("run_id") == analysis["run_id"]]
        _write(run / REPORT, render(analysis, sorted(exports, key=lambda record: -record["time"])))


def _id(bundle: Bundle) -> dict[str, str]:
    return {"id": fingerprint(bundle.manifest.files)}


def _pointer(bundle: Bundle) -> Path:
    return cache_folder() / "edgekit-runs" / _id(bundle)["id"]


def _exports(run: Path) -> dict[Path, dict[str, Any]]:
    return {file: _read(file) for file in (run / _FOLDER).glob("export-*.json")}


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def _write(file: Path, text: str) -> None:
    write_atomically(file, text.encode(errors="replace"))
