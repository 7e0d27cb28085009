"""Classes that a model never trained on, through its exported INT8 file."""

from pathlib import Path
from typing import Any

import edgekit
from benchmarks.records import link, markdown, trained
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.storage.documents import MANIFEST


def fewshot_table(data: Path, work: Path, changes: dict[str, Any]) -> str:
    classes, folder = _classes(data), work / f"{data.name}-fewshot"
    link(data / "train", folder / "data/base", [name for name in classes if name not in classes[3::4]])
    link(data / "test", folder / "data/novel", classes[3::4])
    run = trained(folder / "data", folder, recipe="fewshot", overrides=changes)
    rows = []
    for name, model in (("Run", run), ("ONNX bundle, INT8", _int8(run))):
        results = [edgekit.eval(model, folder / "data", way=5, shot=shot) for shot in (1, 5)]
        rows.append([name, *(f"{result.top1:.1f} ± {result.ci95:.1f}" for result in results)])
    return markdown(["Model", "5-way 1-shot", "5-way 5-shot"], rows)


def _classes(data: Path) -> list[str]:
    return sorted(path.name for path in find_splits(data)["train"].path.iterdir() if path.is_dir())


def _int8(run: Path) -> Path:
    out = run.with_name("bundle")
    return out if (out / MANIFEST).exists() else edgekit.export(run, target="onnx", precision="int8", out=out).bundle
