"""The runtime's results as text. Plain strings, so that a class name is never read as markup."""

from __future__ import annotations

import json
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any, Callable, Iterable, Sequence, TypeVar

from edgekit.runtime.attribution import engine_of

if TYPE_CHECKING:
    from edgekit.runtime.engine_files import BuildResult
    from edgekit.runtime.enrolment import EnrollResult
    from edgekit.runtime.measure.benchmark import BenchResult
    from edgekit.runtime.measure.verification import VerifyResult
    from edgekit.runtime.prediction import Prediction

Result = TypeVar("Result")
_WELL_RECOGNISED = 70  # percent


def show(result: Result, as_text: Callable[[Result], str], as_json: bool) -> None:
    """A list becomes one JSON line for each item."""
    if not as_json:
        print(as_text(result))
        return
    items: list[Any] = result if isinstance(result, list) else [result]
    for item in items:
        print(json.dumps(asdict(item) if is_dataclass(item) and not isinstance(item, type) else item, default=str))


def show_predictions(predictions: Iterable[Prediction], as_json: bool) -> int:
    """Prints each as it comes. Returns the exit status: 2 if a photo could not be read."""
    status = 0
    for prediction in predictions:
        show(prediction.to_json(), _prediction, as_json)
        status = status if prediction.error is None else 2
    return status


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def bench(results: list[BenchResult]) -> str:
    lines: dict[str, Callable[[BenchResult], str]] = {
        "Bundle": lambda r: r.bundle,
        "Precision": lambda r: r.precision,
        "Engine": engine_of,
        "p50 / p90 / p99": lambda r: f"{r.p50_ms:.2f} / {r.p90_ms:.2f} / {r.p99_ms:.2f} ms",
        "  without transfers": lambda r: _optional(r.compute_p50_ms, "{:.2f} ms"),
        "  end over start": lambda r: f"{r.slowdown:.2f}x",
        "Throughput": lambda r: f"{r.photos_per_second:.0f} photos/s",
        "Power": lambda r: _optional(r.watts, "{:.1f} W"),
        "Energy": lambda r: _optional(r.millijoules_per_photo, "{:.2f} mJ a photo"),
        "Temperature": lambda r: _optional(r.temperature_c, "{:.0f} C"),
        "Photo to label": lambda r: _optional(r.photo_to_label_ms, "{:.2f} ms"),
        "  decode": lambda r: _optional(r.decode_ms, "{:.2f} ms") + _optional(r.photo, " ({})"),
        "  model": lambda r: _optional(r.model_ms, "{:.2f} ms"),
        "Load time": lambda r: _optional(r.load_ms, "{:.0f} ms"),
        "Peak memory": lambda r: _optional(r.peak_memory_mb, "{:.0f} MB"),
        "GPU memory": lambda r: _optional(r.gpu_memory_mb, "{:.0f} MB"),
        "Size": lambda r: f"{r.size_mb:.2f} MB",
    }
    rows, first = [[name, *map(cell, results)] for name, cell in lines.items()], results[0]
    machine = [
        first.board or first.processor,
        _optional(first.jetpack, "JetPack {}"),
        _optional(first.jetson_linux, "Jetson Linux {}"),
        _optional(first.power_mode, "power mode {}"),
    ]
    footer = f"Batch {first.batch}, threads {first.threads}, on {', '.join(filter(None, machine))}."
    if first.jetson_linux and first.watts is None:
        footer += "\nPower was not measured: this user cannot read the board's monitor, or its rails are unknown."
    return f"{table([row for row in rows if any(row[1:])])}\n{footer}"


def verification(result: VerifyResult) -> str:
    failed, total = [check for check in result.checks if not check.passed], len(result.checks)
    if not failed:
        return f"{result.bundle} passed all {total} checks, with {engine_of(result)}."
    rows = [[check.name, f"{check.error:.4g}", f"allowed: {check.tolerance:g}"] for check in failed]
    return f"{result.bundle} FAILED {len(failed)} of {total} checks, with {engine_of(result)}:\n{table(rows)}"


def building(result: BuildResult) -> str:
    return f"Wrote {result.file} ({result.size_mb:.1f} MB) in {result.seconds:.0f} s. Only {result.engine} can load it."


def enrolment(result: EnrollResult) -> str:
    skipped = f" {result.skipped} unreadable files were skipped." if result.skipped else ""
    learned = f"{len(result.enrolled)} classes from {sum(result.enrolled.values())} photos"
    lines, outlook = (
        [f"Enrolled {learned}.{skipped} Wrote {result.bundle}, with {len(result.classes)} classes."],
        result.outlook,
    )
    if outlook.loss is not None:
        lines.append(f"The trained classes are expected to lose {outlook.loss:.1f} points of accuracy.")
    lines += [
        f"  '{each.name}' may lose {each.loss:.0f}% of its photos, mostly to '{each.to}'." for each in outlook.losses
    ]
    weak = {name: share for name, share in outlook.recognised.items() if share < _WELL_RECOGNISED}
    lines += [
        f"  '{name}' recognises {share:.0f}% of its own photos, each left out in turn." for name, share in weak.items()
    ]
    advice = ["For fewer mistakes, train on: edgekit distill DATA --from RUN"] if weak or outlook.losses else []
    return "\n".join(lines + advice)


def _prediction(answer: dict[str, Any]) -> str:
    cells = [answer["path"]]
    if "frame" in answer:
        cells += [f"frame {answer['frame']}", _optional(answer["time"], "{:.3f} s")]
    if "error" in answer:
        return "\t".join([*cells, f"error: {answer['error']}"])
    if "labels" in answer:
        cells.append(" | ".join(answer["labels"]) or "(no label)")
    else:
        cells += [answer["label"], f"{answer['confidence']:.3f}"]
    cells += ["unknown"] if answer["unknown"] else []
    cells += (
        [", ".join(f"{each['label']} {each['confidence']:.3f}" for each in answer["top"])] if "top" in answer else []
    )
    return "\t".join([*cells, answer["explanation"]] if "explanation" in answer else cells)


def _optional(value: object, form: str) -> str:
    return "" if value is None else form.format(value)
