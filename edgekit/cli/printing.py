"""Results as text. Plain strings, so that a class name is never read as markup."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgekit.runtime.attribution import engine_of
from edgekit.runtime.cli.text import bench, table, verification
from edgekit.runtime.inputs.labels import some_of

if TYPE_CHECKING:
    from edgekit.evaluation.class_figures import ClassFigures
    from edgekit.evaluation.thresholds import RecallOutcome
    from edgekit.exporting.precision import Candidate
    from edgekit.workflows.cache import CacheResult
    from edgekit.workflows.check import CheckResult
    from edgekit.workflows.compare import CompareResult
    from edgekit.workflows.demo import DemoResult
    from edgekit.workflows.distill import DistillResult
    from edgekit.workflows.doctor import DoctorResult
    from edgekit.workflows.episodic_eval import EpisodesResult
    from edgekit.workflows.eval import EvalResult
    from edgekit.workflows.export import ExportResult
    from edgekit.workflows.label import LabelResult
    from edgekit.workflows.recipes import Listing
    from edgekit.workflows.report import ReportResult

_LISTED, _LISTED_CLASSES = 10, 30


def note(text: str) -> None:
    sys.stdout.flush()
    print(text, file=sys.stderr)


def name_next(*arguments: object) -> None:
    note(f"Next: edgekit {shlex.join(map(str, arguments))}")


def check(result: CheckResult) -> str:
    rows = [["Split", "Classes", "Photos", "In a class"]]
    for split, counts in result.counts.items():
        rows.append(
            [split, str(len(counts)), str(sum(counts.values())), f"{min(counts.values())} to {max(counts.values())}"]
        )
    findings = {
        "Unreadable, and skipped": [f"{path}: {cause}" for path, cause in result.unreadable.items()],
        "The same picture with different labels; see which is right": [
            " = ".join(g[:_LISTED]) for g in result.conflicts
        ],
        "The same picture in several splits": [" = ".join(g[:_LISTED]) for g in result.across_splits],
    }
    lines = []
    for title, items in findings.items():
        lines += [f"{title} ({len(items)}):", *(f"  {item}" for item in items[:_LISTED])] if items else []
        lines += ["  --json lists the rest."] if len(items) > _LISTED else []
    lines += [f"{len(result.duplicates)} pictures are there more than once."] if result.duplicates else []
    classes = f"{len(result.classes)} classes, from {result.labels_from}: {some_of(result.classes, _LISTED_CLASSES)}."
    split = f"{result.train_count} photos would train, and {result.val_count} validate."
    return "\n".join([classes, table(rows), split, *([*lines, *result.remarks] or ["No problems found."])])


def report(result: ReportResult) -> str:
    return f"Wrote {result.report} ({result.size_mb:.1f} MB). It shows some of your photos."


def cache(result: CacheResult) -> str:
    freed = f"Freed {result.freed_mb:.0f} MB. " if result.freed_mb else ""
    return f"{freed}{result.folder} holds {result.size_mb:.0f} MB, and is capped at {result.cap_mb / 1000:g} GB."


def _with_bounds(percent: float, count: int) -> str:
    from edgekit.evaluation.statistics import with_bounds  # NumPy would slow `--help`

    return with_bounds(percent, count)


def _class_figures(figures: ClassFigures) -> list[str]:
    if figures.balanced_accuracy is None:
        return []
    lines = [f"Balanced accuracy: {figures.balanced_accuracy:.1f}%."]
    if figures.micro_f1 is not None:
        lines = [f"Micro F1 {figures.micro_f1:.1f}%, macro F1 {figures.macro_f1:.1f}%, mAP {figures.map:.1f}%."]
    rows = [
        [
            f"  {each.name}",
            str(each.count),
            f"{each.recall:.0f}%",
            "-" if each.precision is None else f"{each.precision:.0f}%",
        ]
        for each in figures.weakest
    ]
    lines += [table([["Weakest classes", "Photos", "Recall", "Precision"], *rows])] if rows else []
    return (
        [*lines, "This model has FAILED: always giving the same answer would be no worse."] if figures.failed else lines
    )


def _recall(outcome: RecallOutcome) -> str:
    found, alarms = _with_bounds(outcome.recall, outcome.count), _with_bounds(outcome.false_alarms, outcome.others)
    if outcome.proven:
        proof = f"That proves {outcome.goal:g}% with 95% confidence."
    elif outcome.count < outcome.photos_needed:
        proof = f"Proving {outcome.goal:g}% takes at least {outcome.photos_needed} validation photos of it."
    else:
        proof = f"That does not prove {outcome.goal:g}%, as the goals compete for the same photos."
    return (
        f"'{outcome.name}' is answered from a probability of {outcome.threshold:.3g}. That finds {found} of its "
        f"{outcome.count} validation photos, with false alarms on {alarms} of the {outcome.others} others. {proof}"
    )


def teach(result: DistillResult) -> str:
    return distill(replace(result, teacher=None, teacher_val_top1=None), "Teacher")


def distill(result: DistillResult, role: str = "Student") -> str:
    score = f"{result.val_top1:.1f}%" if result.val_episodes else _with_bounds(result.val_top1, result.val_count)
    rows = [[role, score, f"{result.student} at {result.size} px, {result.epochs} epochs"]]
    if result.teacher:
        dismissed = result.teacher_dismissed_after
        remark = "" if dismissed is None else f", dismissed after epoch {dismissed}: the student was better"
        rows.append(["Teacher", f"{result.teacher_val_top1:.1f}%", result.teacher + remark])
    skipped = f"; {result.skipped} unreadable files were skipped" if result.skipped else ""
    subject = f"{result.val_count} validation photos of {len(result.classes)} classes"
    if result.val_episodes:
        subject = f"{result.val_episodes} episodes of the validation classes"
    return (
        f"Top-1 on {subject}{skipped}:\n{table(rows)}\n{_gap(result)}"
        + "".join(f"{line}\n" for line in _class_figures(result))
        + f"Wrote {result.run} in {result.seconds:.0f} s. It holds a sample of your photos."
        + (f"\nOpen {result.report} to see what it gets wrong." if result.report else "")
    )


def _gap(result: DistillResult) -> str:
    if result.teacher_val_top1 is None:
        return ""
    gap = result.teacher_val_top1 - result.val_top1
    if gap <= 0:
        return "The student has caught up with its teacher.\n"
    advice = (
        f" --recipe {result.closer_recipe} would close the gap, at a higher latency." if result.closer_recipe else ""
    )
    return f"The student is {gap:.1f} points behind its teacher.{advice}\n"


def candidates(tried: Sequence[Candidate]) -> str:
    rows = [["Precision", "Method", "MB", "Validation", "Agreement", "Drop", "ms", "Verdict"]]
    for candidate in tried:
        accuracy = candidate.accuracy
        rows.append(
            [
                candidate.precision,
                candidate.method,
                f"{candidate.size_mb:.2f}",
                f"{accuracy.val_top1:.1f}%",
                f"{accuracy.agreement:.1f}%",
                f"{accuracy.drop:.2f} ± {accuracy.drop_ci95:.2f}",
                _milliseconds(candidate),
                candidate.verdict,
            ]
        )
    devices = sorted({candidate.timed_on for candidate in tried if candidate.timed_on})
    timing = f"with {devices[0]}" if devices else "with one CPU thread"
    footer = f"Measured on the written files with {tried[0].engine}; ms at batch 1 {timing}; ± is a 95% interval."
    stand_ins = sorted({candidate.stands_in_for for candidate in tried if candidate.stands_in_for})
    remark = "Standing in for {}." if devices else "* Standing in for {}, whose speed will differ."
    return "\n".join([table(rows), footer, *map(remark.format, stand_ins)])


def _milliseconds(candidate: Candidate) -> str:
    if candidate.p50_ms is None:
        return ""
    return f"{candidate.p50_ms:.2f}{'*' if candidate.stands_in_for and not candidate.timed_on else ''}"


def export(result: ExportResult) -> str:
    summary = f"Wrote {result.bundle} ({result.precision}, {result.size_mb:.1f} MB) in {result.seconds:.0f} s."
    absent = f" {result.candidates[0].stands_in_for} is not usable here, so only a stand-in has run the bundle."
    summary += f" Verified with {result.verified_with}." if result.verified_with else absent
    score = f"Top-1 {_with_bounds(result.val_top1, result.val_count)} on {result.val_count} validation photos."
    guide = [f"To use it in an app, see {result.app / 'README.md'}."] if result.app else []
    return "\n".join(
        [candidates(result.candidates), score, *_class_figures(result), *map(_recall, result.recalls), summary, *guide]
    )


def evaluation(result: EvalResult | EpisodesResult) -> str:
    from edgekit.workflows.eval import EvalResult

    if isinstance(result, EvalResult):
        score = f"{_with_bounds(result.top1, result.count)} on {result.count} photos in {result.folder}"
        details = _class_figures(result)
        details.append(
            f"{result.unknown:.1f}% were flagged as unknown. The calibration error is {result.ece:.1f} points."
        )
        caveat = "This is no test/ or val/ folder. If the model trained on these photos, the figure is too high."
    else:
        episodes = f"{result.count} {result.way}-way {result.shot}-shot episodes of {result.classes} classes"
        score, details = f"{result.top1:.2f}% ± {result.ci95:.1f} on {episodes}", []
        caveat = "The model saw these classes in training, so the figure is too high for new ones."
    lines = [f"Top-1 {score}, with {engine_of(result)}.", *details]
    lines += [f"{result.skipped} unreadable files were left out."] if result.skipped else []
    return "\n".join(lines if result.held_out else [*lines, caveat])


def label(result: LabelResult) -> str:
    skipped = f" {result.skipped} unreadable files were skipped." if result.skipped else ""
    return (
        f"Wrote {result.table}: suggestions for {len(result.suggestions)} of {result.unlabelled_count} unlabelled "
        f"photos, least sure first, and then your {result.labelled_count} labels.{skipped}\n"
        "Correct the column `label` from the top. Every row that stays in the table will train."
    )


def comparison(result: CompareResult) -> str:
    models = [
        [title, model.path, f"{model.top1:.1f}%", f"{model.p50_ms:.2f} ms", model.engine]
        for title, model in (("Old", result.old), ("New", result.new))
    ]
    changed = [each for each in result.per_class if each.old != each.new]
    rows = [
        [f"  {each.name}", str(each.count), *map(_percent, (each.old, each.new)), "REGRESSED" * each.regressed]
        for each in changed
    ]
    flips = sorted(result.flips, key=lambda flip: flip.fixed)
    fixed = sum(flip.fixed for flip in flips)
    lines = [table([["", "Model", "Top-1", "Latency", "Engine"], *models])]
    lines += [table([["Recall that changed", "Photos", "Old", "New", ""], *rows])] if rows else []
    lines += [
        f"{title} classes: {some_of(own)}."
        for title, own in (("Added", result.added), ("Removed", result.removed))
        if own
    ]
    lines.append(f"{len(flips) - fixed} photos became wrong, and {fixed} right.")
    lines += [f"  {flip.path} ({flip.label}): {flip.old} -> {flip.new}" for flip in flips[:_LISTED]]
    lines += ["  --json lists the rest."] if len(flips) > _LISTED else []
    lines.append(
        "Change on {} photos of shared classes: {:+.2f} points, with a 95% interval of {:+.2f} to {:+.2f}.".format(
            result.count, result.change, *result.bounds95
        )
    )
    lines += [] if result.held_out else ["This is no test/ or val/ folder. A model may have trained on these photos."]
    return "\n".join([*lines, "The new model has REGRESSED." if result.regressed else "No significant regression."])


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"


def demo(result: DemoResult) -> str:
    parts = (distill(result.distill), export(result.export), evaluation(result.eval), verification(result.verify))
    labels, more = result.distill.train_count, result.distill.unlabeled_count
    rows = [
        [f"Without a teacher, from {labels} labelled pictures", f"{result.alone.top1:.1f}%"],
        [f"With the teacher, which also labels {more} more", f"{result.eval.top1:.1f}%"],
    ]
    return "\n\n".join([*parts, bench([result.bench]), f"The same student on the test pictures:\n{table(rows)}"])


def recipes(listings: list[Listing]) -> str:
    sections = []
    for kind, command in (("recipe", "distill"), ("profile", "export")):
        entries = [listing for listing in listings if listing.kind == kind]
        lines = table([[f"  {entry.name}", entry.description] for entry in entries])
        sections.append(f"For `{command} --{kind}` (in {entries[0].path.parent}):\n{lines}")
    return "\n\n".join(sections)


def doctor(result: DoctorResult) -> str:
    rows = [
        ["edgekit", f"{result.edgekit} on Python {result.python}"],
        [
            "Processor",
            f"{result.processor}: {result.cores} cores, {result.hardware}" + (", bf16" if result.native_bf16 else ""),
        ],
        ["Trains on", result.training_device or "nothing: see below"],
        *([name, version] for name, version in result.libraries.items()),
        ["Cache", f"{result.cache} ({result.cache_mb:.0f} MB)"],
    ]
    return "\n".join([table(rows), *(result.problems or ["No problems found."])])
