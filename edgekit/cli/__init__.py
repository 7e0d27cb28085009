"""The command line: parsing and printing only."""

import sys

from edgekit.cli.commands import app
from edgekit.runtime.errors import EdgekitError


def main() -> None:
    try:
        app(prog_name="edgekit")
    except EdgekitError as error:
        _fail(str(error))
    except OSError as error:  # a full disk, a missing permission: the user's to fix too
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _fail(message: str) -> None:
    print(f"Error: {message.strip()}", file=sys.stderr)
    sys.exit(2)
