"""`edgekit report`."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.reporting.analysis import write_report
from edgekit.reporting.records import REPORT
from edgekit.runs.reading import Run, newest_run


@dataclass(frozen=True)
class ReportResult:
    run: Path
    report: Path
    size_mb: float


def report(run: str | Path | None = None) -> ReportResult:
    """Writes report.html into a run, by default the newest under ./runs. It needs neither the data nor a network."""
    folder = Path(run) if run is not None else newest_run()
    write_report(Run(folder))
    return ReportResult(folder, folder / REPORT, round((folder / REPORT).stat().st_size / 1e6, 2))
