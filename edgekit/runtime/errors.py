"""The one kind of error that is the user's to fix."""

from __future__ import annotations

import errno
import io
import sys
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Iterable, Iterator, Mapping, TypeVar

T = TypeVar("T")


class EdgekitError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the remedy."""


class PhotoError(EdgekitError):
    """One photo cannot be read; the others may be fine."""


class FileError(EdgekitError, OSError):
    """A full disk, a missing permission or the like. It keeps the `errno`."""

    def __str__(self) -> str:
        return str(self.strerror)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistyped word to what exists."""
    known = sorted(choices)
    close = get_close_matches(word.lower(), known, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}." if len(known) <= 20 else ""


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    """An entry of a name table, in any letter case."""
    if name.lower() not in table:
        raise EdgekitError(f"There is no {kind} '{name}'. {suggestion(name, table)}")
    return table[name.lower()]


def missing_library(error: ImportError) -> str:
    if not isinstance(error, ModuleNotFoundError):
        return f"A library does not load ({first_line(error)}). Reinstall it."
    module = str(error.name).partition(".")[0]
    name = {"PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}.get(module, module.replace("_", "-"))
    return f"{name} is not installed for {sys.executable}. Run: {sys.executable} -m pip install {name}"


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """A full disk or a missing permission is the user's to fix too. Also works as a decorator."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"{message.rstrip('.')}. Free some space, or run `edgekit cache --clear`, and repeat the command."
        raise FileError(error.errno, message) from error


@contextmanager
def reported() -> Iterator[None]:
    """Ends a command that meets a user's mistake with one message, and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack a class name's letters
    try:
        with explaining_os_errors():
            yield
        return
    except EdgekitError as error:
        message = str(error)
    except ImportError as error:
        message = missing_library(error)
    print(f"Error: {message.strip()}", file=sys.stderr)
    sys.exit(2)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
