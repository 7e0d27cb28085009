"""runtime.pyz: this package as one file that Python can run or import."""

from __future__ import annotations

import io
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

ARCHIVE = "runtime.pyz"
_ENTRY_POINTS = {
    "__main__.py": b"from edgekit.runtime.cli.main import main\n\nmain()\n",
    "edgekit/__init__.py": b"from .runtime import __getattr__\nfrom .runtime.errors import EdgekitError, PhotoError\n",
}


def runtime_archive() -> bytes:
    package = Path(__file__).parents[1]
    if package.parents[1].is_file():  # this code runs from the archive
        return package.parents[1].read_bytes()
    sources = {f"edgekit/runtime/{p.relative_to(package).as_posix()}": p.read_bytes() for p in package.rglob("*.py")}
    written = io.BytesIO()
    with ZipFile(written, "w") as archive:
        for name, source in sorted({**_ENTRY_POINTS, **sources}.items()):
            archive.writestr(ZipInfo(name), source, ZIP_DEFLATED)  # without a date, so the bytes repeat
    return written.getvalue()
