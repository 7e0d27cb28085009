"""Results as text. Plain strings, so that a class name is never read as markup."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from edgekit.quantize.verdict import Candidate
    from edgekit.runtime.timing import BenchResult
    from edgekit.runtime.verification import VerifyResult
    from edgekit.workflows.demo import DemoResult
    from edgekit.workflows.distill import DistillResult
    from edgekit.workflows.doctor import DoctorResult
    from edgekit.workflows.eval import EvalResult
    from edgekit.workflows.export import ExportResult
    from edgekit.workflows.recipes import Listing

Result = TypeVar("Result")


def show(result: Result, as_text: Callable[[Result], str], as_json: bool) -> None:
    """A list becomes one JSON line for each item."""
    if not as_json:
        print(as_text(result))
        return
    items: list[Any] = result if isinstance(result, list) else [result]
    for item in items:
        print(json.dumps(asdict(item) if is_dataclass(item) and not isinstance(item, type) else item, default=str))


def note(text: str) -> None:
    sys.stdout.flush()
    print(text, file=sys.stderr)


def name_next(*arguments: object) -> None:
    note(f"Next: edgekit {shlex.join(map(str, arguments))}")


def distill(result: DistillResult) -> str:
    rows = [["Student", f"{result.val_top1:.1f}%", f"{result.student} at {result.size} px, {result.epochs} epochs"]]
    if result.teacher:
        dismissed = result.teacher_dismissed_after
        remark = "" if dismissed is None else f", dismissed after epoch {dismissed}: the student was better"
        rows.append(["Teacher", f"{result.teacher_val_top1:.1f}%", result.teacher + remark])
    skipped = f"; {result.skipped} unreadable files were skipped" if result.skipped else ""
    return (
        f"Top-1 on {result.val_count} validation photos of {len(result.classes)} classes{skipped}:\n{_table(rows)}\n"
        f"Wrote {result.run} in {result.seconds:.0f} s. It holds a sample of your photos."
    )


def candidates(tried: Sequence[Candidate]) -> str:
    rows = [["Precision", "Method", "MB", "Validation", "Agreement", "Drop", "ms", "Verdict"]]
    for candidate in tried:
        accuracy = candidate.accuracy
        rows.append(
            [
                candidate.precision,
                candidate.method,
                f"{candidate.size_mb:.2f}",
                f"{accuracy.val_top1:.1f}% ± {accuracy.val_ci95:.1f}",
                f"{accuracy.agreement:.1f}%",
                f"{accuracy.drop:.2f} ± {accuracy.drop_ci95:.2f}",
                f"{candidate.p50_ms:.2f}{'*' if candidate.stands_in_for else ''}",
                candidate.verdict,
            ]
        )
    footer = f"Measured on the written files with {tried[0].engine}; ms at batch 1 on one thread; ± is a 95% interval."
    stand_ins = sorted({candidate.stands_in_for for candidate in tried if candidate.stands_in_for})
    return "\n".join(
        [_table(rows), footer, *(f"* Standing in for {real}, whose speed will differ." for real in stand_ins)]
    )


def export(result: ExportResult) -> str:
    summary = f"Wrote {result.bundle} ({result.precision}, {result.size_mb:.1f} MB) in {result.seconds:.0f} s."
    return f"{candidates(result.candidates)}\n{summary}"


def prediction(answer: dict[str, Any]) -> str:
    if "error" in answer:
        return f"{answer['path']}\terror: {answer['error']}"
    return f"{answer['path']}\t{answer['label']}\t{answer['confidence']:.3f}" + (
        "\tunknown" if answer["unknown"] else ""
    )


def evaluation(result: EvalResult) -> str:
    score = f"Top-1 {result.top1:.2f}% ± {result.ci95:.1f}"
    text = f"{score} on {result.count} photos in {result.folder}, with {_engine(result)}."
    if result.skipped:
        text += f"\n{result.skipped} unreadable files were left out."
    if not result.held_out:
        text += "\nThis is no test/ or val/ folder. If the model trained on these photos, the figure is too high."
    return text


def bench(results: list[BenchResult]) -> str:
    columns: dict[str, Callable[[BenchResult], str]] = {
        "Bundle": lambda r: r.bundle,
        "Precision": lambda r: r.precision,
        "Engine": _engine,
        "p50 / p90 / p99": lambda r: f"{r.p50_ms:.2f} / {r.p90_ms:.2f} / {r.p99_ms:.2f} ms",
        "Throughput": lambda r: f"{r.photos_per_second:.0f} photos/s",
        "Photo to label": lambda r: f"{r.photo_to_label_ms:.2f} ms",
        "  decode": lambda r: f"{r.decode_ms:.2f} ms ({r.photo})",
        "  model": lambda r: f"{r.model_ms:.2f} ms",
        "Load time": lambda r: f"{r.load_ms:.0f} ms",
        "Peak memory": lambda r: f"{r.peak_memory_mb:.0f} MB" if r.peak_memory_mb else "not measured",
        "Size": lambda r: f"{r.size_mb:.2f} MB",
    }
    table = _table([[name, *map(cell, results)] for name, cell in columns.items()])
    return f"{table}\nBatch {results[0].batch}, threads {results[0].threads}, on {results[0].processor}."


def verification(result: VerifyResult) -> str:
    failed = [check for check in result.checks if not check.passed]
    if not failed:
        return f"{result.bundle} passed all {len(result.checks)} checks, with {_engine(result)}."
    rows = [[check.name, f"{check.error:.4g}", f"allowed: {check.tolerance:g}"] for check in failed]
    return (
        f"{result.bundle} FAILED {len(failed)} of {len(result.checks)} checks, with {_engine(result)}:\n{_table(rows)}"
    )


def demo(result: DemoResult) -> str:
    parts = (distill(result.distill), export(result.export), evaluation(result.eval), verification(result.verify))
    return "\n\n".join([*parts, bench([result.bench])])


def recipes(listings: list[Listing]) -> str:
    sections = []
    for kind, command in (("recipe", "distill"), ("profile", "export")):
        entries = [listing for listing in listings if listing.kind == kind]
        table = _table([[f"  {entry.name}", entry.description] for entry in entries])
        sections.append(f"For `{command} --{kind}` (in {entries[0].path.parent}):\n{table}")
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
    return "\n".join([_table(rows), *(result.problems or ["No problems found."])])


def _engine(result: EvalResult | BenchResult | VerifyResult) -> str:
    return f"{result.engine}, standing in for {result.stands_in_for}" if result.stands_in_for else result.engine


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
