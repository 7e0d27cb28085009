"""`edgekit verify`."""

from pathlib import Path

from edgekit.runtime.files import expand_photos
from edgekit.runtime.verification import VerifyResult, verify_bundle
from edgekit.workflows.opening import open_bundle


def verify(bundle: str | Path, *, data: str | Path | None = None) -> VerifyResult:
    """Checks a bundle's files, and that its reference images get the answers that they got at export.

    With `data`, a folder of photos, it also checks this CPU's fast kernels against plain arithmetic on those.
    """
    return verify_bundle(open_bundle(bundle), expand_photos([data]) if data is not None else ())
