"""`edgekit export`: a run in, a measured bundle out."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import numpy as np
import torch

from edgekit.data.dataset import report_unreadable
from edgekit.quantize.evidence import as_episode, gather_evidence
from edgekit.quantize.graph import Graph
from edgekit.quantize.ladder import Material
from edgekit.quantize.verdict import Candidate, Trial, Written
from edgekit.remote.device import Device, reach
from edgekit.reporting.records import record_export
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.bundle import MANIFEST, Bundle, open_head
from edgekit.runtime.errors import EdgekitError, PhotoError, look_up
from edgekit.runtime.files import expand_photos
from edgekit.runtime.notes import log
from edgekit.runtime.photos import Preprocessing, prepare_many, prepared
from edgekit.runtime.runners.base import ModelFile
from edgekit.runtime.runners.tensor_rt import TENSORRT
from edgekit.runtime.staging import claimed, staged, vacant_names
from edgekit.runtime.support import Scorer
from edgekit.runtime.text import engine_of
from edgekit.runtime.verification import relative_error, verify_bundle
from edgekit.settings.profile import Precision, Profile, load_profile
from edgekit.settings.recipe import AugmentSettings
from edgekit.targets import TARGETS
from edgekit.targets.apps import APPS
from edgekit.targets.base import Target
from edgekit.targets.bundling import Order, write_bundle
from edgekit.targets.tracing import trace, trace_head
from edgekit.training.compute import keep_freed_memory
from edgekit.training.fewshot_metrics import as_metric
from edgekit.training.importing import import_checkpoint
from edgekit.training.open_set import UNKNOWN_RATE
from edgekit.training.runs import Run, TorchRunner, newest_run

BUNDLES_FOLDER = Path("bundles")
_PRECISIONS: dict[str, Precision | None] = {"auto": None, "fp32": "fp32", "fp16": "fp16", "int8": "int8"}


@dataclass(frozen=True)
class ExportResult:
    bundle: Path
    target: str
    app: Path | None  # the library to drop into an app
    profile: str
    precision: str
    val_top1: float  # percent, from the written file
    val_count: int
    size_mb: float
    candidates: list[Candidate]
    verified_with: str | None  # the engine; None if only a stand-in for TensorRT has run the bundle
    seconds: float


def export(
    run: str | Path | None = None,
    *,
    target: str | None = None,
    app: str | None = None,
    out: str | Path | None = None,
    profile: str | Path | None = None,
    precision: str = "auto",
    max_drop: float = 0.5,
    unknown_rate: float = UNKNOWN_RATE,
    calibration: str | Path | None = None,
    data: str | Path | None = None,
    architecture: str | None = None,
    size: int | None = None,
    device: str | None = None,
    force: bool = False,
) -> ExportResult:
    """Converts a run's student for `target`, and ships the best precision that loses at most `max_drop` points.

    `run` defaults to the newest under ./runs. `calibration` is a folder of unlabelled photos from the field.
    `app`, which is "android", "ios" or "web", adds a library for that platform, and implies the target.
    About `unknown_rate` percent of genuine photos will be flagged as unknown.
    With `device`, such as "ssh://user@host", timings there choose the precision, and the bundle is verified there.
    `run` may also be a fine-tuned timm checkpoint. That needs `data`, its class folders, and, unless a
    config.json beside it records them, its `architecture` and input `size`.
    """
    started = monotonic()
    order, forced = _order(target, app, unknown_rate), look_up("precision", precision, _PRECISIONS)
    chosen_target = order.target
    chosen_profile = load_profile(profile or chosen_target.default_profile)
    chosen_target.check_profile(chosen_profile)
    if not 0 <= max_drop <= 100:
        raise EdgekitError(f"--max-drop is in points of accuracy, from 0 to 100, and cannot be {max_drop}.")
    source = Path(run) if run is not None else newest_run()
    if data is not None and not source.exists():
        raise EdgekitError(f"There is no checkpoint {source}. Check the path.")
    if source.is_file() and data is None:
        raise EdgekitError(f"{source} is a file. Name a run's folder or, for a timm checkpoint, add --data FOLDER.")
    if source.is_dir() and (data or architecture or size):
        raise EdgekitError(f"--data, --architecture and --size go with a checkpoint file, and {source} is a folder.")
    name = f"{source.stem if source.is_file() else source.resolve().name}-{(order.app or chosen_target).name}"
    folder = Path(out) if out is not None else _default_folder(name, force)
    keep_freed_memory()
    connection = reach(device, [chosen_target.name]) if device is not None else nullcontext()
    with claimed(folder, MANIFEST, force), connection as board, TemporaryDirectory() as scratch:
        log.info("Exporting %s", source)
        if data is not None:
            import_checkpoint(source, Path(data), architecture, size, Path(scratch))
        opened = Run(source if data is None else scratch)
        head_files = _write_head(opened, order, chosen_profile, Path(scratch))
        trial = _prepare_trial(opened, chosen_target, chosen_profile, calibration, max_drop, head_files, Path(scratch))
        trial.device_timer = partial(_time_on, board, opened.preprocessing.size) if board else None
        verdict = trial.decide(forced)
        with staged(folder, MANIFEST) as staging:
            write_bundle(staging, opened, order, trial, verdict, head_files)
            verified_with = _verified(Bundle(staging), board)
    chosen = verdict.chosen
    _warn_if_over_budget(opened, chosen_target, chosen)
    if data is None:
        record_export(source, Bundle(folder))
    return ExportResult(
        bundle=folder,
        target=chosen_target.name,
        app=folder / order.app.name if order.app else None,
        profile=chosen_profile.name,
        precision=chosen.precision,
        val_top1=chosen.accuracy.val_top1,
        val_count=trial.evidence.val_count,
        size_mb=chosen.size_mb,
        candidates=verdict.candidates,
        verified_with=verified_with,
        seconds=round(monotonic() - started, 1),
    )


def _order(target: str | None, app: str | None, unknown_rate: float) -> Order:
    chosen_app = None if app is None else look_up("app", app, APPS)
    if (target := target or (chosen_app.target if chosen_app else None)) is None:
        raise EdgekitError(f"Say what will run the model: --target {'|'.join(TARGETS)}, or --app {'|'.join(APPS)}.")
    chosen_target = look_up("target", target, TARGETS)
    if chosen_app and chosen_app.target != chosen_target.name:
        raise EdgekitError(f"--app {chosen_app.name} goes with --target {chosen_app.target}. Leave --target out.")
    if not 0 <= unknown_rate <= 50:
        raise EdgekitError(f"--unknown-rate is in percent of genuine photos, from 0 to 50, not {unknown_rate}.")
    chosen_target.check_installed()
    return Order(chosen_target, chosen_app, unknown_rate)


def _default_folder(name: str, force: bool) -> Path:
    return BUNDLES_FOLDER / name if force else next(vacant_names(BUNDLES_FOLDER / name, MANIFEST))


def _warn_if_over_budget(run: Run, target: Target, chosen: Candidate) -> None:
    is_real = chosen.timed_on or not chosen.stands_in_for
    if is_real and str(run.budget.get("target")).lower() == target.name and (chosen.p50_ms or 0) > run.budget["ms"]:
        log.warning("It takes %.2f ms, over the %g ms that this run was made for.", chosen.p50_ms, run.budget["ms"])


def _time_on(board: Device, size: int, models: list[Written]) -> list[tuple[float, str]]:
    timings = board.race([(written.model, written.files) for written in models], size)
    return [(timing["p50_ms"], f"{timing['engine']} ({board.name})") for timing in timings]


def _verified(bundle: Bundle, board: Device | None) -> str | None:
    result = board.verify(bundle) if board else verify_bundle(bundle)
    if failed := [check.name for check in result.checks if not check.passed]:
        raise EdgekitError(
            f"With {result.engine}, the exported model does not repeat its answers ({failed[0]}), so no bundle was "
            "written. Try another --precision."
        )
    if board:
        return f"{engine_of(result)} ({board.name})"
    return None if result.stands_in_for == TENSORRT else engine_of(result)


def _write_head(run: Run, order: Order, profile: Profile, scratch: Path) -> list[Path]:
    """The second, float graph of a few-shot model whose scores are no plain distance."""
    head = None if run.graph_suffices else run.few_shot_model().head
    if head is None or head.metric != "head":
        return []
    target = order.target
    if order.app or not target.runs_heads:
        raise EdgekitError(
            "RSaD's and FFSNet's heads run only in onnx, openvino and trt bundles, without --app. "
            "For phones and browsers, train with --recipe fewshot or protonet."
        )
    files = target.write(trace_head(head, target.opset_for(profile)), "fp32", scratch / "head")
    # Other numbers of rows than tracing saw.
    rows = np.random.default_rng(0).random((9, math.prod(head.map_shape)), np.float32)
    written, expected = open_head(ModelFile(target.name, files[0])), as_metric(head, torch.device("cpu"))
    if not relative_error(written(rows[:4], rows[4:]), expected(rows[:4], rows[4:])) < 1e-2:
        raise EdgekitError(f"The head gives other scores in {target.name} than in torch. Choose another --target.")
    return files


def _prepare_trial(
    run: Run,
    target: Target,
    profile: Profile,
    calibration: str | Path | None,
    max_drop: float,
    head_files: list[Path],
    scratch: Path,
) -> Trial:
    augment = AugmentSettings(min_crop=0.7, flip=run.flip, colour=0.1)
    model, sample, scorer = run.deployed(), run.sample(), None
    in_torch = TorchRunner(model, torch.device("cpu"))
    if not run.graph_suffices:
        head = open_head(ModelFile(target.name, head_files[0])) if head_files else None
        sample, scorer = as_episode(sample, in_torch, Scorer(run.support, head))
    evidence, own_photos = gather_evidence(sample, run.preprocessing, augment)
    evidence = replace(evidence, scorer=scorer)
    if calibration is None:
        material = Material(prepared(own_photos[: profile.samples], run.preprocessing), own_photos, augment)
    else:
        field_photos = _field_photos(Path(calibration), run.preprocessing, profile.samples)
        material = Material(
            field_photos, np.concatenate([field_photos, prepared(own_photos, run.preprocessing)]), augment
        )

    graph = Graph(trace(model, run.classes, target.opset_for(profile)))
    write = partial(target.written, profile=profile, scratch=scratch)
    trial = Trial(graph, profile, target.rounding, write, evidence, material, max_drop)
    # Three photos, where tracing saw two: a frozen batch size shows here.
    some = evidence.views[:3]
    actual = trial.float_file.open_runner().run(some)
    expected = in_torch.run(some)
    if not all(relative_error(*pair) < 1e-2 for pair in zip(actual, expected, strict=True)):
        raise EdgekitError(
            f"{run.architecture} gives other answers in {target.name} than in torch. Choose another student."
        )
    return trial


def _field_photos(folder: Path, preprocessing: Preprocessing, count: int) -> Pixels:
    if not folder.is_dir():
        raise EdgekitError(f"There is no folder {folder}. Give --calibration a folder of photos.")
    paths = np.random.default_rng(0).permutation(expand_photos([folder])).tolist()
    readable, unreadable = [], {}
    for path, pixels in zip(paths, prepare_many(paths, preprocessing), strict=True):
        if isinstance(pixels, PhotoError):
            unreadable[path] = str(pixels)
        else:
            readable.append(pixels)
        if len(readable) == count:
            break
    report_unreadable(unreadable)
    if not readable:
        raise EdgekitError(f"No photo in {folder} can be read. Give --calibration another folder.")
    return np.stack(readable)
