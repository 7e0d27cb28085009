"""`edgekit build`."""

from pathlib import Path

from edgekit.remote.device import reach
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.engine_files import BuildResult, build_here, write_engine
from edgekit.workflows.opening import open_bundle


def build(
    bundle: str | Path, *, out: str | Path | None = None, device: str | None = None, force: bool = False
) -> BuildResult:
    """Builds a trt bundle's engine, here or on `device`, and writes it to `out` on this machine.

    The machine that built it also keeps it in its cache, so that the first prediction there starts at once.
    """

    def build_there(opened: Bundle) -> tuple[str, bytes]:
        with reach(str(device), ["trt"]) as board:
            return board.build(opened)

    return write_engine(open_bundle(bundle), out, force, build_here if device is None else build_there)
