"""`edgekit enroll`."""

from pathlib import Path

from edgekit.runtime.enrolment import EnrollResult, enroll_folder
from edgekit.workflows.opening import open_bundle


def enroll(
    bundle: str | Path, data: str | Path, *, out: str | Path, replace: bool = False, force: bool = False
) -> EnrollResult:
    """Writes a bundle that also knows the class folders in `data`, or with `replace` only those. Nothing is trained."""
    return enroll_folder(lambda: open_bundle(bundle), Path(data), Path(out), replace, force)
