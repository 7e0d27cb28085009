"""Writing a bundle around the model that the verdict chose. docs/formats.md describes it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgekit.quantize.verdict import Trial, Verdict
from edgekit.runtime.bundle import BUNDLE_FORMAT
from edgekit.runtime.documents import copy_files
from edgekit.runtime.packing import complete_bundle
from edgekit.runtime.photos import PAD_COLOUR
from edgekit.runtime.runners.base import Runner
from edgekit.runtime.statistics import calibration_error
from edgekit.runtime.support import Scorer, SupportRunner
from edgekit.runtime.verification import TOLERANCES
from edgekit.targets.apps import App
from edgekit.targets.base import Target
from edgekit.training.open_set import fit_unknown
from edgekit.training.runs import Run, library_versions

_templates = Environment(
    loader=PackageLoader("edgekit.targets"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
)


@dataclass(frozen=True)
class Order:
    """What the user asked the bundle to be."""

    target: Target
    app: App | None
    unknown_rate: float


def write_bundle(folder: Path, run: Run, order: Order, trial: Trial, verdict: Verdict, head_files: list[Path]) -> None:
    chosen, evidence, encoder = verdict.chosen, trial.evidence, verdict.written.open_runner()
    target, written = order.target, verdict.written
    copy_files(dict(zip(written.names, written.files, strict=True)) | {file.name: file for file in head_files}, folder)
    support = run.support
    if evidence.scorer:
        runner: Runner = SupportRunner(encoder, Scorer(support, evidence.scorer.metric))
    else:
        runner = encoder
        target.write_extras(folder, run.classes)
    val = evidence.runner(encoder).run_all(evidence.views[: evidence.val_count])
    unknown = fit_unknown(val, evidence.scorer or Scorer(support), order.unknown_rate)
    correct = val.probabilities.argmax(1) == evidence.labels[: evidence.val_count]
    manifest = {
        "format": BUNDLE_FORMAT,
        "target": target.name,
        "precision": chosen.precision,
        "weight_bits": written.model.weight_bits,
        "model_files": written.names,
        "head_files": [file.name for file in head_files],
        "architecture": run.architecture,
        "run_id": run.id,
        "classes": run.classes,
        "preprocessing": asdict(run.preprocessing),
        "unknown": {**asdict(unknown), "rate": order.unknown_rate},
        "accuracy": {
            **asdict(chosen.accuracy),
            "ece": calibration_error(val.probabilities.max(1), correct),
            "val_count": evidence.val_count,
            "val_way": len(evidence.scorer.support.counts) if evidence.scorer else None,
            "held_out": run.metrics.get("val_held_out", True),
            "engine": chosen.engine,
            "stands_in_for": chosen.stands_in_for,
        },
        "checks": target.inspect(written.model.path, trial.profile),
        "app": order.app and order.app.write_sources(folder),
        "max_drop": trial.max_drop,
        "candidates": [asdict(candidate) for candidate in verdict.candidates],
        "sensitivity": verdict.sensitivity,
        "profile": trial.profile.model_dump(),
        "tolerances": TOLERANCES[chosen.precision],
        "versions": library_versions("torch", *target.libraries),
    }
    # No text of the user's goes into the README: class names stay data, in labels.txt.
    readme = _templates.get_template(f"{target.name}.md.j2").render(
        manifest=manifest,
        few_shot=not run.graph_suffices,
        bare_engine=run.graph_suffices and target.name not in ("trt", "coreml"),
        may_saturate=written.model.may_saturate,
        batch=1 if (trial.profile.phone and target.name == "onnx") or not target.runs_heads else "batch",
        size=run.preprocessing.size,
        source_side=run.preprocessing.source_side,
        pad_colour=PAD_COLOUR,
    )
    complete_bundle(folder, runner, support, manifest, readme)
