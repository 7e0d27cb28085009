"""The tiers' files beside the stock student's, at batch 1 on one thread."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import nncf
import numpy as np
import onnxruntime
import openvino
import torch
from PIL import Image
from timm.data import create_transform

import edgekit
from benchmarks.records import markdown
from benchmarks.stock import PEERS, load_student
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.inputs.photos import prepare
from edgekit.runtime.measure.timing import median_ms

_SECONDS, _CALIBRATION_PHOTOS = 4, 300
_SIZE = PEERS["fine-tune"].size
_TRANSFORM = create_transform(_SIZE)


def tier_milliseconds(stock_weights: Path, bundles: dict[str, Path], data: Path) -> dict[str, float]:
    """The plain fine-tune's student after NNCF, and each bundle, timed in turns."""
    train = _training_photos(data)
    calls: dict[str, Callable[[], object]] = {
        "fine-tune": partial(_stock_engines(stock_weights, train)[1], _stock_input(train[0]))
    }
    for name, bundle in bundles.items():
        predictor = edgekit.Predictor(bundle, threads=1)
        calls[name] = partial(predictor.run, prepare(train[0], predictor.model.preprocessing)[None])
    return dict(zip(calls, median_ms(list(calls.values()), _SECONDS), strict=True))


def latency_table(stock_weights: Path, run: Path, data: Path) -> str:
    """`stock_weights` are the plain fine-tune's, and `run` is the fast tier's."""
    torch.set_num_threads(1)
    folder, train = run.parent, _training_photos(data)
    onnx, vino = (
        edgekit.export(run, target=target, precision="int8", out=folder / target, force=True).bundle
        for target in ("onnx", "openvino")
    )
    stock_onnx, stock_nncf = _stock_engines(stock_weights, train)
    predictor, on_vino = edgekit.Predictor(onnx, threads=1), edgekit.Predictor(vino, threads=1)
    pixels, floats = prepare(train[0], predictor.model.preprocessing)[None], _stock_input(train[0])
    bare = _session(onnx / Bundle(onnx).manifest.model_files[0])
    large = _twelve_megapixels(train, folder / "large.jpg")

    own, engine = partial(predictor.run, pixels), partial(bare.run, None, {"pixels": pixels})
    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "ONNX INT8, against the stock student in ONNX Runtime FP32": (own, partial(stock_onnx, floats)),
        "ONNX INT8, against the stock student in NNCF INT8": (own, partial(stock_nncf, floats)),
        "OpenVINO INT8, against the same": (partial(on_vino.run, pixels), partial(stock_nncf, floats)),
        "12-megapixel JPEG to label, against Pillow's full decode and ONNX Runtime": (
            partial(predictor.predict_one, large),
            lambda: stock_onnx(_stock_input(large)),
        ),
        "`Predictor.run`, against the bare engine": (own, engine),
        "`Predictor.predict_one` on the same pixels, with `unknown`, against the bare engine": (
            partial(predictor.predict_one, pixels[0]),
            engine,
        ),
    }
    times = {name: median_ms(calls, _SECONDS) for name, calls in pairs.items()}
    times["`edgekit predict` on the whole data folder: two cores, against one"] = [
        min(_predict_ms(onnx, data, cores) for _ in range(3)) for cores in (2, 1)
    ]
    rows = [[name, f"{ours:.4g}", f"{theirs:.4g}", f"{theirs / ours:.2f}x"] for name, (ours, theirs) in times.items()]
    return markdown(["Case", "edgekit, ms", "The other, ms", "Speed-up"], rows)


def _training_photos(data: Path) -> list[str]:
    return [photo.path for photo in find_splits(data)["train"].photos()]


def _stock_engines(weights: Path, photos: list[str]) -> tuple[Callable[[Any], object], Callable[[Any], object]]:
    file, calibration = weights.with_suffix(".onnx"), photos[:: max(len(photos) // _CALIBRATION_PHOTOS, 1)]
    torch.onnx.export(load_student(weights), (torch.zeros(1, 3, _SIZE, _SIZE),), file, input_names=["x"], dynamo=False)
    session, core = _session(file), openvino.Core()
    quantized = nncf.quantize(core.read_model(file), nncf.Dataset(calibration, _stock_input))
    request = core.compile_model(quantized, "CPU", {"INFERENCE_NUM_THREADS": 1}).create_infer_request()
    return lambda floats: session.run(None, {"x": floats}), request.infer


def _session(file: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def _stock_input(path: str | Path) -> Any:
    return _TRANSFORM(Image.open(path).convert("RGB"))[None].numpy()


def _twelve_megapixels(photos: list[str], out: Path) -> Path:
    """A mosaic, since one enlarged photo would have too little detail to cost a decoder much."""
    tiles = np.array([Image.open(photos[n % len(photos)]).convert("RGB").resize((500, 500)) for n in range(48)])
    Image.fromarray(tiles.reshape(6, 8, 500, 500, 3).swapaxes(1, 2).reshape(3000, 4000, 3)).save(out, quality=90)
    return out


def _predict_ms(bundle: Path, photos: Path, cores: int) -> float:
    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    started = monotonic()
    command = [sys.executable, "-m", "edgekit", "predict", str(bundle), str(photos)]
    subprocess.run(command, capture_output=True, preexec_fn=pin, check=True)
    return 1e3 * (monotonic() - started)
