"""From a run to the float graphs and the photos with which the search for a precision starts."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

from edgekit.data.dataset import report_unreadable
from edgekit.exporting.options import ExportOptions
from edgekit.exporting.precision import PrecisionSearch, Selection
from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.ladder import CalibrationPhotos
from edgekit.exporting.targets import TARGETS, Target
from edgekit.exporting.targets.conversion import convert
from edgekit.exporting.tracing import trace, trace_head
from edgekit.runs.reading import Run, TorchRunner
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.bundle.reading import open_head
from edgekit.runtime.bundle.references import TOLERANCES
from edgekit.runtime.engines.base import DEFAULT_OPTIONS, ModelFile
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.photos import Preprocessing, prepare_many, prepared
from edgekit.runtime.measure.verification import relative_error
from edgekit.runtime.scoring.support import Metric, Scorer
from edgekit.settings.recipe import AugmentSettings
from edgekit.tasks.base import Task
from edgekit.tasks.evidence import ViewSettings
from edgekit.tasks.fewshot.metrics import as_metric


def write_score_graph(task: Task, options: ExportOptions, scratch: Path) -> list[Path]:
    """The files of the task's second, float graph. Most tasks have none."""
    head, target = task.score_graph(), options.target
    if head is None:
        return []
    if options.app or not target.converter.runs_heads:
        able = ", ".join(name for name, other in TARGETS.items() if other.converter.runs_heads)
        raise EdgekitError(
            f"RSaD's and FFSNet's heads run only in {able} bundles, without --app. "
            "For phones and browsers, train with --recipe fewshot or protonet."
        )
    graph = trace_head(head, target.converter.opset_for(options.profile))
    files = target.converter.write(graph, "fp32", scratch / "head")
    # Other numbers of rows than tracing saw.
    rows = np.random.default_rng(0).random((9, math.prod(head.map_shape)), np.float32)
    converted, expected = _open_head(target, files), as_metric(head, torch.device("cpu"))
    if not relative_error(converted(rows[:4], rows[4:]), expected(rows[:4], rows[4:])) < 1e-2:
        raise EdgekitError(f"The head gives other scores in {target.name} than in torch. Choose another --target.")
    return files


def prepare_search(
    run: Run,
    task: Task,
    options: ExportOptions,
    head_files: list[Path],
    scratch: Path,
    is_timed_elsewhere: bool = False,
) -> PrecisionSearch:
    target, model = options.target, task.deployed(run.document.temperature)
    min_crop = 0.7 if run.preprocessing.fit == "crop" else 1  # a view must keep its label
    augment = AugmentSettings(min_crop=min_crop, flip=run.document.flip, colour=0.1)
    views = ViewSettings(run.preprocessing, augment, with_copies=is_timed_elsewhere or options.may_choose_int8)
    in_torch = TorchRunner(model, torch.device("cpu"))
    scorer = Scorer(run.support, _open_head(target, head_files) if head_files else None)
    evidence = replace(
        task.evidence(run.sample(), in_torch, scorer, views), head_update=run.head_update(), decision=run.decision
    )
    photos = _calibration_photos(evidence.spare_photos, views, options)
    search = PrecisionSearch(
        graph=Graph(trace(model, run.classes, options.opset)),
        profile=options.profile,
        rounding=target.converter.rounding,
        write=partial(convert, target, profile=options.profile, scratch=scratch, photos=photos.calibration),
        evidence=evidence,
        photos=photos,
        halves_floats=target.converter.halves_floats,
        max_drop=options.max_drop,
    )
    some = evidence.views[:3]  # tracing saw two, so a frozen batch size shows here
    pairs = zip(search.float_file.open_runner().run(some), in_torch.run(some), strict=True)
    if not all(relative_error(*pair) < 1e-2 for pair in pairs):
        raise EdgekitError(
            f"{run.document.architecture} gives other answers in {target.name} than in torch. Choose another student."
        )
    return search


def in_plain_form(selection: Selection, search: PrecisionSearch) -> Selection:
    """The same weights without the embedding, which the search needed. It must repeat the chosen file's answers."""
    chosen, photos = selection.file, search.evidence.views[: search.evidence.val_count]
    plain = search.write(onnx.load_from_string(chosen.graph), chosen.model.precision, plain=True)
    ours, theirs = (file.open_runner().run_all(photos).probabilities for file in (plain, chosen))
    if np.abs(ours - theirs).max(1).mean() > TOLERANCES[chosen.model.precision].probability / 3:
        raise EdgekitError("The plain form gives other answers than the usual one. Try another --precision.")
    return replace(selection, file=plain)


def _open_head(target: Target, files: list[Path]) -> Metric:
    return open_head(ModelFile(target.name, files[0]), DEFAULT_OPTIONS, target.stand_in)


def _calibration_photos(own: Pixels, views: ViewSettings, options: ExportOptions) -> CalibrationPhotos:
    if options.calibration is None:
        return CalibrationPhotos(prepared(own[: options.profile.samples], views.preprocessing), own, views.augment)
    field = _field_photos(options.calibration, views.preprocessing, options.profile.samples)
    return CalibrationPhotos(field, np.concatenate([field, prepared(own, views.preprocessing)]), views.augment)


def _field_photos(folder: Path, preprocessing: Preprocessing, count: int) -> Pixels:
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
