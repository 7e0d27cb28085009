"""runtime.pyz: the `edgekit.runtime` package as one file that Python can run or import."""

import io
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from edgekit import runtime

ARCHIVE = "runtime.pyz"
_TOP_LEVEL = b"from .runtime import __getattr__\nfrom .runtime.errors import EdgekitError, PhotoError\n"


def runtime_archive() -> bytes:
    package = Path(runtime.__file__).parent
    sources = {
        "__main__.py": b"from edgekit.runtime.standalone import main\n\nmain()\n",
        "edgekit/__init__.py": _TOP_LEVEL,
        **{f"edgekit/runtime/{p.relative_to(package).as_posix()}": p.read_bytes() for p in package.rglob("*.py")},
    }
    written = io.BytesIO()
    with ZipFile(written, "w") as archive:
        for name, source in sorted(sources.items()):
            archive.writestr(ZipInfo(name), source, ZIP_DEFLATED)  # without a date, so the bytes repeat
    return written.getvalue()
