"""All that needs a GPU, in one go: the driver's calls, each method's training, TensorRT, and the speed beside timm."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np

import edgekit
from benchmarks.compare import Comparison, with_few_photos
from benchmarks.records import markdown, timed_module
from edgekit.runtime.engines.trt.cuda import Buffer, Gpu, Stream
from edgekit.runtime.errors import first_line
from edgekit.training.compute import pick_device

_PEER, _GOAL = "fine-tune-tuned", 3
_FEW_EPISODES = {"episodes.per_epoch": 5, "episodes.val_count": 5}
_RECIPES = {
    "fast": {},
    "accurate": {},
    "fewshot": {},
    **dict.fromkeys(("protonet", "rsad-conv4", "ffsnet"), _FEW_EPISODES),
}


def gpu_table(data: Path, work: Path) -> str:
    """A step that fails is listed with its error, and the others still run."""
    pick_device("cuda")
    rows = []
    for name, step in _steps(data, work):
        started = monotonic()
        try:
            outcome = step()
        except Exception as error:  # the purpose is to find out what breaks
            outcome = f"FAILED: {first_line(error)}"
        rows.append([name, outcome, f"{monotonic() - started:.0f}"])
    return markdown(["Step", "Outcome", "Seconds"], rows)


def _steps(data: Path, work: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "The driver's calls", driver_round_trip
    for recipe in _RECIPES:
        yield f"One epoch of `{recipe}`", partial(_one_epoch, with_few_photos(data, work, 8), work / recipe, recipe)
    yield "TensorRT", partial(_tensorrt, work / "fast", work / "fast-trt")
    yield f"A third of the time of timm's {_PEER}", partial(_race, data, work)


def driver_round_trip() -> str:
    """Bytes go to the GPU, and come back through a recorded CUDA graph."""
    gpu, sent = Gpu(), np.arange(256, dtype=np.uint8)
    with gpu.current():
        buffer, stream = Buffer(gpu, sent.nbytes), Stream(gpu)
        view = buffer.view(sent.shape, sent.dtype)
        view[:] = sent
        stream.upload(buffer, sent.nbytes)
        stream.wait()
        view[:] = 0
        if replay := stream.captured(lambda: stream.download(buffer, sent.nbytes)):
            replay()
        stream.wait()
        if not np.array_equal(view, sent):
            raise RuntimeError("the bytes did not come back")
    return f"{gpu.name}, with {gpu.used_bytes() / 1e6:.0f} MB in use"


def _one_epoch(data: Path, out: Path, recipe: str) -> str:
    changes = {"report": False, **_RECIPES[recipe]}
    return f"{edgekit.distill(data, out=out, recipe=recipe, epochs=1, overrides=changes, force=True).val_top1:.1f}%"


def _tensorrt(run: Path, out: Path) -> str:
    edgekit.export(run, target="trt", out=out, force=True)
    (timed,) = edgekit.bench(out)
    return f"{timed.p50_ms:.2f} ms with {timed.engine}"


def _race(data: Path, work: Path) -> str:
    comparison, out = Comparison(data, work), work / "race"
    comparison.measure([_PEER], 1)
    (peer,) = comparison.results()[_PEER]
    options = "--recipe", "fast", "--minutes", peer["seconds"] / _GOAL / 60, "--out", out, "--force"
    seconds = timed_module("edgekit", "distill", data, *options, cache=out.with_suffix(".cache"))
    top1 = edgekit.eval(out, data).top1
    return f"{top1:.1f}% in {seconds:.0f} s, against {peer['top1']:.1f}% in {peer['seconds']:.0f} s"
