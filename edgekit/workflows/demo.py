"""`edgekit demo`: the whole job on a built-in sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.data.digits import write_digits
from edgekit.runtime.measure.benchmark import BenchResult
from edgekit.runtime.measure.verification import VerifyResult
from edgekit.runtime.storage.staging import claimed, is_vacant, unfinished, vacant_names
from edgekit.workflows.bench import bench
from edgekit.workflows.distill import DistillResult, distill
from edgekit.workflows.eval import EvalResult, eval
from edgekit.workflows.export import ExportResult, export
from edgekit.workflows.verify import verify

_NOTICE = ".edgekit-demo"  # marks a folder whose data, run and bundle are the demo's own


@dataclass(frozen=True)
class DemoResult:
    distill: DistillResult
    export: ExportResult
    eval: EvalResult
    verify: VerifyResult
    bench: BenchResult


def demo(
    out: str | Path | None = None, *, force: bool = False, overrides: Mapping[str, Any] | None = None
) -> DemoResult:
    """Writes handwritten digits as a photo folder, then distills, exports, evaluates, verifies and times."""
    folder = Path(out) if out is not None else next(vacant_names(Path("edgekit-demo"), "demo"))
    is_demo = is_vacant(folder, "demo") or (folder / _NOTICE).exists()
    with claimed(folder, "demo", force, names=() if is_demo else ("data", "run", "bundle")), unfinished(folder, "demo"):
        (folder / _NOTICE).touch()
        write_digits(folder / "data")
        run = distill(folder / "data", out=folder / "run", recipe="demo", overrides=overrides, force=True)
        exported = export(run.run, target="onnx", out=folder / "bundle", force=True)
        bundle = exported.bundle
        return DemoResult(run, exported, eval(bundle, folder / "data"), verify(bundle), bench(bundle)[0])
