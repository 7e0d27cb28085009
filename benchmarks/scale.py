"""Time and memory as the photos and the classes grow."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import numpy as np
from PIL import Image

import edgekit
from benchmarks.records import markdown, recorded
from edgekit.runtime.inputs.files import walk_photos

CASES = [(3_000, 100), (30_000, 100), (100_000, 100), (30_000, 1_000)]  # photos, classes
_SIDE = 96
# Small models, so that 100,000 photos take minutes on two cores. Every stage of the default recipe still runs.
_DISTILL = (
    "--recipe fast --size 64 --epochs 1 --student mobilenetv3_small_100.lamb_in1k --set adapt=false "
    "--teacher mobilenetv3_small_100.lamb_in1k "
    "--set teacher.size=64 --set teacher.tune_epochs=0 --set teacher.dismiss=false"
)


def scale_table(source: Path, work: Path, cases: list[tuple[int, int]]) -> str:
    pool = work / "scale/photos"
    recorded(pool.with_suffix(".json"), partial(_write_pool, source, pool, max(photos for photos, _ in cases)))
    rows = []
    for photos, classes in cases:
        folder = work / f"scale/{photos}-{classes}"
        results = recorded(folder.with_suffix(".json"), partial(_measure_case, pool, folder, photos, classes))
        cells = [
            f"{r['seconds']:.0f} s, {1e3 * r['seconds'] / photos:.2f} ms, {r['mb']:.0f} MB" for r in results.values()
        ]
        rows.append([f"{photos:,}", f"{classes:,}", *cells])
    return markdown(["Photos", "Classes", "`check`", "`distill`, one epoch", "`predict`"], rows)


def _write_pool(source: Path, pool: Path, count: int) -> dict[str, Any]:
    """Random crops of real photos, so that all differ."""
    originals = list(walk_photos(source))
    pool.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as workers:
        numbers = [range(first, count, len(originals)) for first in range(len(originals))]
        list(workers.map(partial(_write_crops, pool), originals, numbers, chunksize=50))
    return {"count": count}


def _write_crops(pool: Path, original: str, numbers: range) -> None:
    image = Image.open(original).convert("RGB")
    for number in numbers:
        left, top = np.random.default_rng(number).integers(np.array(image.size) - _SIDE).tolist()
        image.crop((left, top, left + _SIDE, top + _SIDE)).save(pool / f"{number}.jpg")


def _measure_case(pool: Path, folder: Path, photos: int, classes: int) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    data, bundle = folder / "data", pool.with_name(f"bundle-{classes}")
    for label in range(classes):
        (data / str(label)).mkdir(parents=True)
        for number in range(label, photos, classes):
            (data / f"{label}/{number}.jpg").hardlink_to(pool / f"{number}.jpg")
    results = {
        "check": _measure(folder, "check", data),
        "distill": _measure(folder, "distill", data, "--out", folder / "run", *_DISTILL.split()),
    }
    if not bundle.exists():
        edgekit.export(folder / "run", target="onnx", precision="fp32", out=bundle)
    results["predict"] = _measure(folder, "predict", bundle, data)
    shutil.rmtree(folder)
    return results


def _measure(folder: Path, *arguments: object) -> dict[str, float]:
    """From a cold cache. Mapped files are not counted, as the system can drop them."""
    started, peak = monotonic(), 0
    command = [sys.executable, "-m", "edgekit", *map(str, arguments)]
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env={**os.environ, "EDGEKIT_CACHE": str(folder / "cache")}
    )
    while process.poll() is None:
        with suppress(OSError):
            peak = max(
                [peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))]
            )
        sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": monotonic() - started, "mb": peak * 1024 / 1e6}
