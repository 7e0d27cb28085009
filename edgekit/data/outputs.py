"""Naming and reserving an output folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from edgekit.data.cache import cache_folder, fingerprint
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.staging import refuse_occupied


def numbered_names(path: Path) -> Iterator[Path]:
    """`path`, `path-2`, `path-3` and so on."""
    return (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))


def unused_name(path: Path) -> Path:
    return next(name for name in numbered_names(path) if not name.exists())


@contextmanager
def claimed(out: Path, force: bool, unfinished: str = "") -> Iterator[None]:
    """Reserves the output folder for this process. `unfinished` names an entry that may be there already."""
    locks = cache_folder() / "edgekit-locks"
    locks.mkdir(parents=True, exist_ok=True)
    lock = FileLock(locks / fingerprint(str(out.resolve())), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise EdgekitError(f"Another edgekit command is writing {out}. Wait, or choose another --out.") from None
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        refuse_occupied(out, force, unfinished)
        out.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for folder in created:
            with suppress(OSError):  # succeeds only if the command failed and left nothing
                folder.rmdir()
        lock.release()
