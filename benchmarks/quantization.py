"""Test accuracy that forced INT8 loses: edgekit beside the engines' own quantizers."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import numpy as np

import edgekit
from benchmarks.peers import PEERS, Photos
from benchmarks.records import markdown, recorded
from edgekit.data.dataset import label_indices
from edgekit.data.folders import find_splits, read_classes
from edgekit.data.pixels import decode_cached
from edgekit.quantize.evidence import prepared
from edgekit.quantize.graph import Graph
from edgekit.quantize.verdict import TooInaccurate
from edgekit.runtime.runners import open_runner
from edgekit.runtime.timing import time_calls
from edgekit.targets import TARGETS
from edgekit.targets.tracing import trace
from edgekit.training.runs import RUN_FILE, Run

STUDENTS = [
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "resnet18.a1_in1k",
]
_COLUMNS = ["edgekit", "defaults", "tuned", "accuracy control"]


@dataclass
class _Student:
    run: Run
    data: Path

    @cached_property
    def float_files(self) -> dict[str, Path]:
        graph = Graph(trace(self.run.deployed(), self.run.classes, 17)).to_onnx()
        return {target: TARGETS[target].write(graph, "fp32", self.run.path.parent)[0] for target in PEERS}

    def measure(self, target: str, file: Path) -> dict[str, Any]:
        photos = read_classes(find_splits(self.data)["test"])
        pixels = decode_cached([photo.path for photo in photos], self.run.preprocessing).pixels
        answers = open_runner(target, file, None).run_all(pixels).probabilities.argmax(1)
        files = (file, self.float_files[target])
        calls = [partial(open_runner(target, path, None, threads=1).execute, np.array(pixels[:1])) for path in files]
        ours, floats = map(np.median, time_calls(calls, 0.3))
        return {
            "top1": 100 * float((answers == label_indices(photos, self.run.classes)).mean()),
            "size": _bytes(file) / _bytes(self.float_files[target]),
            "speedup": float(floats / ours),
        }

    def reference(self) -> dict[str, Any]:
        return self.measure("onnx", self.float_files["onnx"])

    def quantize(self, target: str, name: str) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            started, notes = monotonic(), {}
            if name == "edgekit":
                try:
                    result = edgekit.export(self.run.path, target=target, precision="int8", out=folder)
                except TooInaccurate as refusal:
                    return {"refused": str(refusal)}
                notes = {"method": result.candidates[-1].method, "estimate": result.candidates[-1].accuracy.drop}
                file = Path(folder, self.float_files[target].name)
            else:
                sample = self.run.sample()
                calibration = prepared(sample.train_pixels[:256], self.run.preprocessing)
                photos = Photos(calibration, sample.val_pixels, sample.val_labels)
                file = PEERS[target][name](self.float_files[target], Path(folder), photos)
            return {"seconds": monotonic() - started, **notes, **self.measure(target, file)}


def quantization_table(data_folders: list[Path], work: Path, students: list[str], epochs: int, size: int) -> str:
    rows, drops = [], []
    for name in students:
        for data in data_folders:
            folder = work / f"{data.name}-{name}-{size}px-{epochs}"
            if not (folder / "run" / RUN_FILE).exists():
                edgekit.distill(data, out=folder / "run", student=name, size=size, epochs=epochs)
            student = _Student(Run(folder / "run"), data)
            reference = recorded(folder / "float.json", student.reference)["top1"]
            for target, peers in PEERS.items():
                cells = {
                    column: recorded(folder / f"{target}-{column}.json", partial(student.quantize, target, column))
                    for column in ("edgekit", *peers)
                }
                ours = cells["edgekit"]
                drops += [reference - ours["top1"]] if "top1" in ours else []
                how = f"{ours['method']}; {ours['size']:.0%}; {ours['seconds']:.0f} s" if "top1" in ours else ""
                texts = [_cell(cells.get(column), reference) for column in _COLUMNS]
                rows.append([name.partition(".")[0], data.name, target, f"{reference:.1f}", *texts, how])
    header = ["Student", "Data", "Target", "FP32", *_COLUMNS, "edgekit's method; size; time"]
    summary = f"edgekit shipped {len(drops)} of {len(rows)}, losing {np.mean(drops):.2f} points on average"
    return f"{markdown(header, rows)}\n\n{summary} and {max(drops):.2f} at most."


def _cell(result: dict[str, Any] | None, reference: float) -> str:
    if result is None or "refused" in result:
        return "refused" if result else ""
    return f"{result['top1'] - reference:+.1f} ({result['speedup']:.1f}x)"


def _bytes(file: Path) -> int:
    return file.stat().st_size + (file.with_suffix(".bin").stat().st_size if file.suffix == ".xml" else 0)
