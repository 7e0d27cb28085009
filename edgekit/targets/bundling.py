"""Writing a bundle around the model that the verdict chose. docs/formats.md describes it."""

import shutil
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgekit.quantize.verdict import Verdict
from edgekit.remote.archive import ARCHIVE, runtime_archive
from edgekit.runtime.bundle import BUNDLE_FORMAT, LABELS, MANIFEST
from edgekit.runtime.documents import hash_files, write_json
from edgekit.runtime.photos import PAD_COLOUR
from edgekit.runtime.references import write_references
from edgekit.runtime.verification import TOLERANCES
from edgekit.settings.profile import Profile
from edgekit.targets.base import Target
from edgekit.training.metrics import unknown_threshold
from edgekit.training.runs import Run, library_versions

_templates = Environment(
    loader=PackageLoader("edgekit.targets"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
)


def write_bundle(
    folder: Path, run: Run, target: Target, profile: Profile, verdict: Verdict, val_count: int, max_drop: float
) -> None:
    chosen = verdict.chosen
    for file in verdict.written.files:
        shutil.copyfile(file, folder / file.name)
    (folder / LABELS).write_text("".join(f"{name}\n" for name in run.classes), "utf-8", newline="\n")
    (folder / ARCHIVE).write_bytes(runtime_archive())
    target.write_extras(folder, run.classes)
    write_references(folder, verdict.written.open_runner(), run.preprocessing, run.classes)
    manifest = {
        "format": BUNDLE_FORMAT,
        "target": target.name,
        "precision": chosen.precision,
        "weight_bits": profile.weight_bits if chosen.precision == "int8" else None,
        "model_files": [file.name for file in verdict.written.files],
        "architecture": run.architecture,
        "run_id": run.id,
        "classes": run.classes,
        "preprocessing": asdict(run.preprocessing),
        "unknown": {"score": "confidence", "threshold": unknown_threshold(verdict.probabilities[:val_count].max(1))},
        "accuracy": {
            **asdict(chosen.accuracy),
            "val_count": val_count,
            "held_out": run.metrics.get("val_held_out", True),
            "engine": chosen.engine,
            "stands_in_for": chosen.stands_in_for,
        },
        "max_drop": max_drop,
        "candidates": [asdict(candidate) for candidate in verdict.candidates],
        "sensitivity": verdict.sensitivity,
        "profile": profile.model_dump(),
        "tolerances": TOLERANCES[chosen.precision],
        "versions": library_versions("torch", *target.libraries),
    }
    # No text of the user's goes into the README: class names stay data, in labels.txt.
    readme = _templates.get_template(f"{target.name}.md.j2").render(
        manifest=manifest,
        bare_engine=target.name != "trt",
        size=run.preprocessing.size,
        source_side=run.preprocessing.source_side,
        pad_colour=PAD_COLOUR,
    )
    (folder / "README.md").write_text(readme, "utf-8")
    write_json(folder / MANIFEST, {**manifest, "files": hash_files(folder)})
