"""Classes that a model never trained on, through its exported INT8 file."""

from pathlib import Path
from typing import Any

import edgekit
from benchmarks.records import link, markdown, trained
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.storage.documents import MANIFEST


def fewshot_table(data: Path, work: Path, recipe: str, changes: dict[str, Any]) -> str:
    """Without a novel/ folder, every fourth class is left out of training, and tested from test/."""
    folder = work / f"{data.name}-{recipe}"
    if not (data / "novel").exists():
        classes = _classes(data)
        link(data / "train", folder / "data/base", [name for name in classes if name not in classes[3::4]])
        link(data / "test", folder / "data/novel", classes[3::4])
        data = folder / "data"
    run = trained(data, folder, recipe=recipe, overrides=changes)
    results = [edgekit.eval(_int8(run), data, way=5, shot=shot) for shot in (1, 5)]
    cells = [f"{result.top1:.1f} ± {result.ci95:.1f}" for result in results]
    return markdown(["ONNX bundle, INT8", "5-way 1-shot", "5-way 5-shot"], [[recipe, *cells]])


def _classes(data: Path) -> list[str]:
    return sorted(path.name for path in find_splits(data)["train"].path.iterdir() if path.is_dir())


def _int8(run: Path) -> Path:
    out = run.with_name("bundle")
    return out if (out / MANIFEST).exists() else edgekit.export(run, target="onnx", precision="int8", out=out).bundle
