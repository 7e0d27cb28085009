"""Plots, as data URIs. Class names never go in: the page sets them as text, in the reader's own fonts."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from edgekit.evaluation.statistics import bounds95
from edgekit.runtime.arrays import Floats, Indices

_BLUE, _GREY = "#3b7be8", "#7b8794"  # both show on a light page and on a dark one


def accuracy_against_latency(points: Sequence[dict[str, Any]]) -> str:
    """Each point is marked with its number."""
    axes = _axes("Milliseconds a photo", "Validation top-1, %")
    for number, point in enumerate(points, 1):
        if point["p50_ms"]:
            place, colour = (point["p50_ms"], point["top1"]), _BLUE if point.get("path") else _GREY
            low, high = bounds95(point["top1"], point["count"]) if "count" in point else (point["top1"],) * 2
            below_and_above = [[max(point["top1"] - low, 0)], [max(high - point["top1"], 0)]]
            axes.errorbar(*place, below_and_above, fmt="o", color=colour, markersize=15, elinewidth=1)
            axes.annotate(str(number), place, color="white", ha="center", va="center_baseline", fontsize=10, zorder=9)
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.margins(0.12)
    axes.set_yticks([tick for tick in axes.get_yticks()[1:-1] if 0 <= tick <= 100])
    return _uri(axes)


def curves(epochs: Sequence[Any], teacher_top1: float | None) -> list[str]:
    accuracy, losses = _axes("Epoch", "Validation top-1, %"), _axes("Epoch", "Weighted loss")
    numbers = range(1, len(epochs) + 1)
    accuracy.plot(numbers, np.array([epoch.val_top1 for epoch in epochs], float), ".-", color=_BLUE, label="student")
    if teacher_top1 is not None:
        accuracy.axhline(teacher_top1, color=_GREY, linestyle="--", label="teacher")
    for name in dict.fromkeys(name for epoch in epochs for name in epoch.losses):
        losses.plot(numbers, [epoch.losses.get(name, float("nan")) for epoch in epochs], ".-", label=name)
    for axes in (accuracy, losses):
        axes.legend(frameon=False, labelcolor=_GREY)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return [_uri(accuracy), _uri(losses)]


def reliability_diagram(shares: Floats, sure: Floats, right: Floats) -> str:
    axes = _axes("Confidence, %", "Right answers, %")
    axes.plot([0, 100], [0, 100], "--", color=_GREY)
    axes.scatter(100 * sure, 100 * right, 15 + 400 * shares, _BLUE, clip_on=False)
    return _uri(axes)


def embedding_map(places: Floats, labels: Indices) -> str:
    axes = _axes("", "")
    axes.scatter(places[:, 0], places[:, 1], 12, matplotlib.colormaps["tab20"](labels % 20), linewidths=0)
    axes.set(xticks=[], yticks=[])
    return _uri(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure((3.7, 2.8), layout="constrained").subplots()  # as wide as a phone, so that its text stays legible
    axes.set_xlabel(across, color=_GREY)
    axes.set_ylabel(up, color=_GREY)
    axes.tick_params(which="both", colors=_GREY)
    axes.spines[:].set_color(_GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _uri(axes: Any) -> str:
    written = io.BytesIO()
    axes.figure.savefig(written, format="svg", transparent=True, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(written.getvalue()).decode()}"
