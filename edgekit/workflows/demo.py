"""`edgekit demo`: the whole job on a built-in sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.data.digits import write_digits
from edgekit.runtime.measure.benchmark import BenchResult
from edgekit.runtime.measure.verification import VerifyResult
from edgekit.runtime.storage.staging import claimed, unfinished, vacant_names
from edgekit.workflows.bench import bench
from edgekit.workflows.distill import DistillResult, distill
from edgekit.workflows.eval import EvalResult, eval
from edgekit.workflows.export import ExportResult, export
from edgekit.workflows.verify import verify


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
    with claimed(folder, "demo", force), unfinished(folder, "demo"):
        write_digits(folder / "data")
        run = distill(folder / "data", out=folder / "run", recipe="demo", overrides=overrides, force=True)
        exported = export(run.run, target="onnx", out=folder / "bundle", force=True)
        bundle = exported.bundle
        return DemoResult(run, exported, eval(bundle, folder / "data"), verify(bundle), bench(bundle)[0])
