"""`edgekit bench`."""

from dataclasses import asdict
from pathlib import Path

from edgekit.remote.device import reach
from edgekit.reporting.records import record_measurement
from edgekit.runtime.logs import log
from edgekit.runtime.measure.bare_graph import is_bare_graph
from edgekit.runtime.measure.benchmark import BenchResult, bench_bundles, check_settings
from edgekit.workflows.opening import open_bundle


def bench(
    *bundles: str | Path,
    threads: int = 1,
    batch: int = 1,
    seconds: float = 2.0,
    photo: str | Path | None = None,
    device: str | None = None,
    accelerator: str | None = None,
) -> list[BenchResult]:
    """Times bundles or bare ONNX files in turns, here or on the `device` at "ssh://user@host".

    `threads` 0 uses all cores. `photo` replaces the bundle's own image in the photo-to-label time.
    """
    check_settings(threads, batch, seconds)
    opened = [Path(each) if is_bare_graph(each) else open_bundle(each) for each in bundles]
    log.info("Timing %s", ", ".join(map(str, bundles)))
    if device is None:
        results = bench_bundles(
            list(map(str, bundles)), threads, batch, seconds, str(photo) if photo else None, accelerator
        )
    else:
        targets = ["onnx" if isinstance(each, Path) else each.manifest.target for each in opened]
        are_plain = all(not isinstance(each, Path) and each.manifest.plain for each in opened)
        with reach(device, targets, may_use_trtexec=are_plain and set(targets) == {"trt"}) as board:
            results = board.bench(opened, threads, batch, seconds, Path(photo) if photo else None, accelerator)
    for bundle, result in zip(opened, results, strict=True) if batch == 1 else ():  # the report times single photos
        if not isinstance(bundle, Path):
            record_measurement(bundle, "bench", asdict(result))
    return results
