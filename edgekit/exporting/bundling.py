"""Writing a bundle around the model that the verdict chose. docs/reference/formats.md describes it."""

from dataclasses import asdict, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgekit.evaluation.statistics import interval95, with_bounds
from edgekit.exporting.assessment import Assessment
from edgekit.exporting.options import ExportOptions
from edgekit.exporting.precision import Selection
from edgekit.runs.document import library_versions
from edgekit.runs.reading import Run
from edgekit.runtime.bundle.manifest import BUNDLE_FORMAT, Accuracy, Manifest
from edgekit.runtime.bundle.references import TOLERANCES
from edgekit.runtime.bundle.writing import complete_bundle
from edgekit.runtime.engines import ENGINES, may_saturate
from edgekit.runtime.inputs.depth import FULL_RANGE
from edgekit.runtime.inputs.photos import PAD_COLOUR
from edgekit.runtime.scoring.support import Scorer, SupportRunner
from edgekit.runtime.storage.documents import copy_files
from edgekit.tasks.evidence import Evidence

_templates = Environment(
    loader=PackageLoader("edgekit.exporting", "targets"),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def write_bundle(
    folder: Path,
    run: Run,
    options: ExportOptions,
    *,
    evidence: Evidence,
    selection: Selection,
    assessment: Assessment,
    head_files: list[Path],
) -> None:
    chosen, file, target = selection.chosen, selection.file, options.target
    copy_files(dict(zip(file.names, file.files, strict=True)) | {head.name: head for head in head_files}, folder)
    runner = encoder = file.open_runner()
    if run.has_prototype_classes:
        runner = SupportRunner(encoder, Scorer(run.support, evidence.scorer.metric))
    ci95 = round(interval95(assessment.top1 / 100, evidence.val_count), 2)
    manifest = Manifest(
        format=BUNDLE_FORMAT,
        task=run.document.task,
        target=target.name,
        precision=chosen.precision,
        weight_bits=file.model.weight_bits,
        model_files=file.names,
        head_files=[head.name for head in head_files],
        architecture=run.document.architecture,
        run_id=run.id,
        classes=run.classes,
        seen_classes=run.classes,
        preprocessing=run.preprocessing,
        plain=options.plain,
        unknown=replace(assessment.unknown, familiarity=None) if options.plain else assessment.unknown,
        thresholds=assessment.thresholds,
        support=None if options.plain else assessment.support.settings,
        tolerances=TOLERANCES[chosen.precision],
        app=options.app.write_sources(folder) if options.app else None,
        accuracy=Accuracy(
            **asdict(replace(chosen.accuracy, val_top1=assessment.top1, val_ci95=ci95)),
            val_count=evidence.val_count,
            held_out=run.document.metrics.val_held_out,
            engine=chosen.engine,
            stands_in_for=chosen.stands_in_for,
            ece=assessment.ece,
            figures=asdict(assessment.figures),
            recalls=[asdict(outcome) for outcome in assessment.recalls],
            val_way=evidence.way,
        ),
        checks=target.converter.inspect(file.model.path, options.profile),
        max_drop=options.max_drop,
        candidates=[asdict(candidate) for candidate in selection.candidates],
        sensitivity=selection.sensitivity,
        profile=options.profile.model_dump(),
        versions=library_versions("torch", *target.packages),
    )
    target.converter.write_extras(folder, manifest)
    levels = None if run.preprocessing.levels == FULL_RANGE else run.preprocessing.levels
    # No text of the user's goes into the README: class names stay data, in labels.txt.
    readme = _templates.get_template(f"{target.name}/readme.md.j2").render(
        manifest=manifest,
        few_shot=run.has_prototype_classes,
        bare_engine=not run.has_prototype_classes
        and not levels
        and not manifest.thresholds
        and not options.profile.integer_only,
        score=with_bounds(assessment.top1, evidence.val_count),
        levels=levels,
        takes_floats=options.plain and ENGINES[target.name].plain_takes_floats,
        integer_only=options.profile.integer_only,
        may_saturate=may_saturate(file.model),
        batch="batch" if encoder.takes_batches else 1,
        height=run.preprocessing.shape[0],
        width=run.preprocessing.shape[1],
        source_side=run.preprocessing.source_side,
        pad_colour=PAD_COLOUR,
    )
    complete_bundle(folder, runner, None if options.plain else assessment.support, manifest, readme)
