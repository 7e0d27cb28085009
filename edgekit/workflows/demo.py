"""`edgekit demo`: the whole job on a built-in sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from edgekit.data.pictograms import write_pictograms
from edgekit.runtime.measure.benchmark import BenchResult
from edgekit.runtime.measure.verification import VerifyResult
from edgekit.runtime.storage.staging import claimed, is_vacant, unfinished, vacant_names
from edgekit.workflows.bench import bench
from edgekit.workflows.distill import DistillResult, distill
from edgekit.workflows.eval import EvalResult, eval
from edgekit.workflows.export import ExportResult, export
from edgekit.workflows.verify import verify

_NOTICE = ".edgekit-demo"  # marks a folder whose entries are the demo's own
_ENTRIES = ("pictograms", "unlabelled", "run", "run-alone", "bundle")


@dataclass(frozen=True)
class DemoResult:
    distill: DistillResult
    export: ExportResult
    eval: EvalResult
    verify: VerifyResult
    bench: BenchResult
    alone: EvalResult  # of the same student, trained without a teacher


def demo(
    out: str | Path | None = None, *, force: bool = False, overrides: Mapping[str, Any] | None = None
) -> DemoResult:
    """Draws pictograms as a photo folder, then distills, exports, evaluates, verifies and times."""
    folder = Path(out) if out is not None else next(vacant_names(Path("edgekit-demo"), "demo"))
    is_demo = is_vacant(folder, "demo") or (folder / _NOTICE).exists()
    with claimed(folder, "demo", force, names=() if is_demo else _ENTRIES), unfinished(folder, "demo"):
        (folder / _NOTICE).touch()
        data, unlabelled = folder / "pictograms", folder / "unlabelled"
        write_pictograms(data, unlabelled)
        train = partial(distill, data, recipe="demo", force=True)
        alone = train(out=folder / "run-alone", teacher="none", overrides={**(overrides or {}), "report": False})
        taught = train(out=folder / "run", unlabeled=unlabelled, overrides=overrides)
        exported = export(taught.run, target="onnx", out=folder / "bundle", force=True)
        bundle = exported.bundle
        return DemoResult(taught, exported, eval(bundle, data), verify(bundle), bench(bundle)[0], eval(alone.run, data))
