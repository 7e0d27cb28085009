"""Test accuracy that forced INT8 loses: edgekit beside the engines' own quantizers."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import edgekit
from benchmarks.peers import PEERS, Photos
from benchmarks.records import markdown, recorded, trained
from edgekit.data.loading import label_indices
from edgekit.data.pixels import decode_cached
from edgekit.data.readers.layouts import find_splits
from edgekit.exporting.precision import TooInaccurate
from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.targets import TARGETS
from edgekit.exporting.tracing import trace
from edgekit.runs.reading import Run
from edgekit.runtime.arrays import Indices, Pixels
from edgekit.runtime.engines import open_runner
from edgekit.runtime.engines.base import EngineOptions, ModelFile, Runner
from edgekit.runtime.inputs.photos import prepared
from edgekit.runtime.measure.timing import race
from edgekit.workflows.opening import open_model

STUDENTS = [
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "resnet18.a1_in1k",
]
_FLOAT = "float"
_COLUMNS = ["edgekit", "defaults", "tuned", "accuracy control"]


@dataclass
class _Student:
    run: Run
    data: Path

    def folder(self, target: str, column: str) -> Path:
        return self.run.path.parent / f"{target}-{column}"

    def file(self, target: str, column: str) -> ModelFile:
        return ModelFile(target, self.folder(target, column) / ("model.xml" if target == "openvino" else "model.onnx"))

    def write_floats(self) -> dict[str, Any]:
        graph = Graph(trace(self.run.task().deployed(self.run.document.temperature), self.run.classes, 17)).to_onnx()
        for target in PEERS:
            self.folder(target, _FLOAT).mkdir(exist_ok=True)
            TARGETS[target].converter.write(graph, "fp32", self.folder(target, _FLOAT) / "model")
        return {"top1": self._top1(open_runner(self.file("onnx", _FLOAT)))}

    def quantize(self, target: str, column: str) -> dict[str, Any]:
        out = self.folder(target, column)
        if column != "edgekit":
            sample = self.run.sample()
            calibration = prepared(sample.train_pixels[:256], self.run.preprocessing)
            out.mkdir(exist_ok=True)
            PEERS[target][column](
                self.file(target, _FLOAT).path, out, Photos(calibration, sample.val_pixels, sample.val_labels)
            )
            return {"top1": self._top1(open_runner(self.file(target, column)))}
        try:
            result = edgekit.export(self.run.path, target=target, precision="int8", out=out, force=True)
        except TooInaccurate as refusal:
            return {"refused": str(refusal)}
        return {
            "top1": self._top1(open_model(out).open_runner()),
            "method": next(each.method for each in result.candidates if each.outcome == "chosen"),
            "size": result.size_mb / result.candidates[0].size_mb,
        }

    def speedups(self, target: str, columns: list[str]) -> dict[str, Any]:
        pixels = np.array(self._test_photos[0][:1])
        runners = [open_runner(self.file(target, column), EngineOptions(threads=1)) for column in (_FLOAT, *columns)]
        floats, *others = race(runners, pixels, 0.3)
        return {column: floats / ms for column, ms in zip(columns, others, strict=True)}

    @cached_property
    def _test_photos(self) -> tuple[Pixels, Indices]:
        photos = find_splits(self.data)["test"].photos()
        pixels = decode_cached([photo.path for photo in photos], self.run.preprocessing).pixels
        return pixels, label_indices(photos, self.run.classes)

    def _top1(self, runner: Runner) -> float:
        pixels, labels = self._test_photos
        return 100 * float((runner.run_all(pixels).probabilities.argmax(1) == labels).mean())


def quantization_table(data_folders: list[Path], work: Path, students: list[str], epochs: int, size: int) -> str:
    rows, drops = [], []
    for name in students:
        for data in data_folders:
            folder = work / f"{data.name}-{name}-{size}px-{epochs}"
            student = _Student(Run(trained(data, folder, student=name, size=size, epochs=epochs)), data)
            reference = recorded(folder / "float.json", student.write_floats)["top1"]
            # TensorRT's graph has no peer here, and runs in a stand-in, so one data set is enough for it.
            for target in (*PEERS, *(["trt"] if data == data_folders[0] else [])):
                cells = {
                    column: recorded(folder / f"{target}-{column}.json", partial(student.quantize, target, column))
                    for column in ("edgekit", *PEERS.get(target, ()))
                }
                ours, speedups, how = cells["edgekit"], {}, ""
                if target in PEERS:
                    written = [column for column, cell in cells.items() if "top1" in cell]
                    speedups = recorded(folder / f"{target}-speed.json", partial(student.speedups, target, written))
                    drops += [reference - ours["top1"]] if "top1" in ours else []
                if "top1" in ours:
                    how = f"{ours['method']}; {ours['size']:.0%}"
                texts = [_cell(cells.get(column), reference, speedups.get(column)) for column in _COLUMNS]
                rows.append([name.partition(".")[0], data.name, target, f"{reference:.1f}", *texts, how])
    header = ["Student", "Data", "Target", "FP32", *_COLUMNS, "edgekit's method; size"]
    summary = f"In {len(drops)} ONNX and OpenVINO cells, edgekit loses {np.mean(drops):.2f} points on average"
    return f"{markdown(header, rows)}\n\n{summary} and {max(drops):.2f} at most."


def _cell(result: dict[str, Any] | None, reference: float, speedup: float | None) -> str:
    if result is None or "refused" in result:
        return "refused" if result else ""
    return f"{result['top1'] - reference:+.1f}" + (f" ({speedup:.1f}x)" if speedup else "")
