"""`edgekit export`: a run in, a measured bundle out."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from torch import nn

from edgekit.data.unpacking import Data, unpacked
from edgekit.evaluation.class_figures import ClassFigures
from edgekit.evaluation.open_set import UNKNOWN_RATE
from edgekit.evaluation.thresholds import RecallOutcome
from edgekit.exporting.assessment import assess
from edgekit.exporting.bundling import write_bundle
from edgekit.exporting.options import ExportOptions
from edgekit.exporting.precision import Candidate
from edgekit.exporting.preparation import in_plain_form, prepare_search, write_score_graph
from edgekit.exporting.recall import RecallGoals, goals_by_class
from edgekit.exporting.targets import Target
from edgekit.exporting.targets.conversion import ConvertedModel
from edgekit.exporting.webassembly import webassembly_timer
from edgekit.models.foreign.libraries import MODULE, model_name
from edgekit.remote.device import Device, reach
from edgekit.reporting.records import is_outdated, record_export
from edgekit.runs.importing import Description, Numbers, import_model
from edgekit.runs.reading import Run, newest_run
from edgekit.runtime.arrays import Shape
from edgekit.runtime.attribution import engine_of
from edgekit.runtime.bundle.reading import LABELS, Bundle
from edgekit.runtime.engines import ENGINES
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.logs import log
from edgekit.runtime.measure.verification import verify_bundle
from edgekit.runtime.storage.documents import MANIFEST, is_run
from edgekit.runtime.storage.staging import claimed, staged, vacant_names
from edgekit.training.compute import keep_freed_memory

BUNDLES_FOLDER = Path("bundles")


@dataclass(frozen=True)
class ExportResult(ClassFigures):
    bundle: Path
    target: str
    app: Path | None  # the library to drop into an app
    profile: str
    precision: str
    val_top1: float  # percent, from the written file
    val_count: int
    recalls: list[RecallOutcome]
    size_mb: float
    candidates: list[Candidate]
    verified_with: str | None  # the engine; None if only a stand-in has run the bundle
    seconds: float


def export(
    run: str | Path | nn.Module | None = None,
    *,
    target: str | None = None,
    app: str | None = None,
    out: str | Path | None = None,
    profile: str | Path | None = None,
    precision: str = "auto",
    plain: bool = False,
    max_drop: float | None = None,
    unknown_rate: float = UNKNOWN_RATE,
    recall: RecallGoals | None = None,
    calibration: str | Path | None = None,
    data: "Data | None" = None,
    architecture: str | None = None,
    size: int | str | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    classes: str | Path | Sequence[str] | None = None,
    label_column: str | None = None,
    device: str | None = None,
    force: bool = False,
) -> ExportResult:
    """Converts a run's student for `target`, and ships the best precision that loses at most `max_drop` points.

    `run` defaults to the newest under ./runs. `calibration` is a folder of unlabelled photos from the field.
    `app`, which is "android", "ios" or "web", adds a library for that platform, and implies the target.
    `plain` writes the form for other programs, with one output. `max_drop` defaults to the profile's, usually 0.5.
    `recall`, such as {"defect": 95}, fits thresholds that find so many percent of these classes.
    About `unknown_rate` percent of genuine photos will be flagged as unknown.
    With `device`, such as "ssh://user@host", timings there choose the precision, and the bundle is verified there.
    With `data`, `run` is a model that was trained elsewhere: a checkpoint, an ONNX file, a transformers model or a
    torch module. The photos show how it must be fed. `architecture`, `size`, `mean`, `std` and `classes` overrule that.
    """
    started = monotonic()
    options = ExportOptions.checked(
        target=target,
        app=app,
        profile=profile,
        precision=precision,
        plain=plain,
        max_drop=max_drop,
        unknown_rate=unknown_rate,
        recall=recall,
        calibration=calibration,
    )
    description = Description(architecture, size, mean, std, classes)
    source = Path(model_name(run)) if run is not None else newest_run()
    _check_source(source, has_data=data is not None, is_described=description != Description())
    stem = source.stem if source.is_file() else source.resolve().name
    name = f"{type(run).__name__ if isinstance(run, nn.Module) else stem}-{(options.app or options.target).name}"
    folder = Path(out) if out is not None else _default_folder(name, force)
    keep_freed_memory()
    connection = reach(device, [options.target.name]) if device is not None else nullcontext()
    with (
        claimed(folder, MANIFEST, force, names=(LABELS, "README.md")),
        connection as board,
        TemporaryDirectory() as scratch,
    ):
        log.info("Exporting %s", source)
        if data is not None:
            import_model(str(source), unpacked(data, label_column).root, Path(scratch), description, label_column)
        opened = Run(source if data is None else scratch)
        if plain and opened.has_prototype_classes:
            raise EdgekitError("A few-shot model gives only an embedding, so it has no plain form. Leave --plain out.")
        goals = goals_by_class(options.recall, opened)
        task = opened.task()
        head_files = write_score_graph(task, options, Path(scratch))
        search = prepare_search(opened, task, options, head_files, Path(scratch), is_timed_elsewhere=bool(board))
        if board:
            search.device_timer = partial(_time_on, board, opened.preprocessing.shape)
        elif options.app and options.app.name == "web" and options.precision is None:
            search.device_timer = webassembly_timer(opened.preprocessing.shape)
        selection = search.decide(options.precision)
        assessment = assess(opened, selection, search.evidence, goals, options.unknown_rate)
        selection = in_plain_form(selection, search) if plain else selection
        with staged(folder, MANIFEST) as staging:
            write_bundle(
                staging,
                opened,
                options,
                evidence=search.evidence,
                selection=selection,
                assessment=assessment,
                head_files=head_files,
            )
            verified_with = _verified(Bundle(staging, options.target.stand_in), board)
    _warn_if_over_budget(opened, options.target, selection.chosen)
    if data is None:
        record_export(source, Bundle(folder), verified_with)
        if is_outdated(source):
            from edgekit.reporting.analysis import try_report

            try_report(opened)
    return ExportResult(
        **vars(assessment.figures),
        recalls=assessment.recalls,
        bundle=folder,
        target=options.target.name,
        app=folder / options.app.name if options.app else None,
        profile=options.profile.name,
        precision=selection.chosen.precision,
        val_top1=assessment.top1,
        val_count=search.evidence.val_count,
        size_mb=selection.chosen.size_mb,
        candidates=selection.candidates,
        verified_with=verified_with,
        seconds=round(monotonic() - started, 1),
    )


def _check_source(source: Path, *, has_data: bool, is_described: bool) -> None:
    if is_run(source) and (has_data or is_described):
        raise EdgekitError(f"{source} is a run, which needs no --data, --architecture, --size, --mean or --classes.")
    is_foreign = source.is_file() or str(source).startswith(MODULE) or (source / "config.json").exists()
    if not has_data and (is_foreign or is_described):
        raise EdgekitError(f"{source} is no run. For a model that was trained elsewhere, add --data with its photos.")


def _default_folder(name: str, force: bool) -> Path:
    return BUNDLES_FOLDER / name if force else next(vacant_names(BUNDLES_FOLDER / name, MANIFEST))


def _warn_if_over_budget(run: Run, target: Target, chosen: Candidate) -> None:
    budget, is_real = run.document.budget, chosen.timed_on or not chosen.stands_in_for
    if is_real and budget and budget.target.lower() == target.name and (chosen.p50_ms or 0) > budget.ms:
        log.warning("It takes %.2f ms, over the %g ms that this run was made for.", chosen.p50_ms, budget.ms)


def _time_on(board: Device, shape: Shape, models: list[ConvertedModel]) -> list[tuple[float, str] | None]:
    timings = board.race([(file.model, file.files) for file in models], shape)
    return [(timing["p50_ms"], f"{timing['engine']} ({board.name})") if timing else None for timing in timings]


def _verified(bundle: Bundle, board: Device | None) -> str | None:
    result = board.verify(bundle) if board else verify_bundle(bundle)
    if failed := [check.name for check in result.checks if not check.passed]:
        raise EdgekitError(
            f"With {result.engine}, the exported model does not repeat its answers ({failed[0]}), so no bundle was "
            "written. Try another --precision."
        )
    if board:
        return f"{engine_of(result)} ({board.name})"
    return None if result.stands_in_for == ENGINES[bundle.manifest.target].name else engine_of(result)
