"""Runs on a GPU with TensorRT where there is one. A model of both checks our side of the calls everywhere."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from simulated_gpu import SimulatedDriver

import edgekit
from edgekit.exporting.targets.trt import stand_in
from edgekit.exporting.tracing import trace_head
from edgekit.methods import HEADS
from edgekit.runtime.bundle.reading import Bundle, open_head
from edgekit.runtime.cli import probing
from edgekit.runtime.engines.base import EngineOptions, EngineUnavailable, ModelFile
from edgekit.runtime.engines.trt import building
from edgekit.runtime.engines.trt.cache import CacheEntry
from edgekit.runtime.engines.trt.session import find_tensorrt
from edgekit.runtime.measure import benchmark
from edgekit.runtime.measure.verification import verify_bundle

PIXELS = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def trt_bundle(run, tmp_path_factory):
    return edgekit.export(run, target="trt", out=tmp_path_factory.mktemp("trt")).bundle


@pytest.fixture(params=["real", "8.5.2.2", "11.4.0"])
def builds(request, simulate, monkeypatch):
    """Makes a TensorRT usable, and lists the engines that get built."""
    if request.param != "real":
        simulate(request.param)
    try:
        find_tensorrt()
    except EngineUnavailable:
        pytest.skip("needs a GPU with TensorRT")
    built, build = [], building.build_engine
    monkeypatch.setattr(building, "build_engine", lambda *a: built.append(a[2]["pixels"]) or build(*a))
    return built


def test_every_batch_size_gets_its_own_answers(trt_bundle, builds):
    bundle = Bundle(trt_bundle)
    runner, expected = bundle.open_runner(), bundle.open_runner(EngineOptions(exact=True)).run(PIXELS).probabilities
    assert runner.engine.startswith("TensorRT") and runner.stands_in_for is None
    spans = [(0, 1), (1, 2), (2, 3), (0, 16), (16, 32), (20, 36), (3, 4), (0, 40), (5, 6), (6, 7)]
    answers = [runner.run(PIXELS[start:end]).probabilities for start, end in spans]
    for (start, end), answer in zip(spans, answers, strict=True):
        assert np.allclose(answer, expected[start:end], atol=0.01)
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda row: runner.run(row[None]).probabilities[0], PIXELS))
    assert np.allclose(threaded, expected, atol=0.01)
    assert builds == [16, 64]


def test_an_engine_is_built_once_and_again_if_damaged(trt_bundle, builds, tmp_path):
    assert edgekit.verify(trt_bundle).passed and edgekit.verify(shutil.copytree(trt_bundle, tmp_path / "moved")).passed
    assert len(builds) == 1
    for file in (tmp_path / "cache/edgekit-engines").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert edgekit.verify(trt_bundle).passed
    assert len(builds) == 2


def test_export_builds_and_verifies_at_once(run, builds, tmp_path, monkeypatch):
    # A fresh process would lack the simulated GPU.
    monkeypatch.setattr(benchmark, "call_in_fresh_process", lambda _, **arguments: benchmark.footprint(**arguments))
    result = edgekit.export(run, target="trt", precision="int8", out=tmp_path / "bundle")
    assert result.verified_with.startswith("TensorRT") and result.val_top1 == 100
    (timed,) = edgekit.bench(result.bundle, seconds=0.05)
    assert timed.engine.startswith("TensorRT") and timed.compute_p50_ms > 0 and timed.gpu_memory_mb >= 0


def test_build_writes_a_standard_engine_and_spares_the_first_start(trt_bundle, builds, tmp_path):
    file = edgekit.build(trt_bundle, out=tmp_path / "model.engine").file
    assert find_tensorrt()[0].Runtime(building._logger(find_tensorrt()[0])).deserialize_cuda_engine(file.read_bytes())
    assert edgekit.verify(trt_bundle).passed and len(builds) == 1
    with pytest.raises(edgekit.EdgekitError, match="--force"):
        edgekit.build(trt_bundle, out=file)


def test_fp16_ships_where_the_device_cannot_build_int8(run, simulate, monkeypatch, tmp_path):
    def race_on_board(models, shape):
        with monkeypatch.context() as board:
            board.setenv("EDGEKIT_CACHE", str(tmp_path / "board"))
            driver.lacks_int8 = True
            return probing.race_files([asdict(model) for model, _ in models], shape, 0.01)

    driver, board = simulate(), SimpleNamespace(name="Xavier", race=race_on_board, verify=verify_bundle)
    monkeypatch.setattr("edgekit.workflows.export.reach", lambda *_: nullcontext(board))
    result = edgekit.export(run, target="trt", device="ssh://board", out=tmp_path / "bundle")
    assert result.precision == "fp16" and result.candidates[-1].outcome == "unbuildable"
    flags = sys.modules["tensorrt"].Builder(None).create_builder_config().set_flag.call_args_list
    assert [call.args[0].name for call in flags[:3]] == ["FP16", "INT8", "FP16"]


def test_photos_are_verified_without_onnxruntime(trt_bundle, photos, simulate, monkeypatch):
    simulate()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = edgekit.verify(trt_bundle, data=photos / "test")
    assert result.passed and result.checks[-1].name == "21 photos: embedding"


def test_a_head_has_room_for_more_classes(simulate, tmp_path):
    driver, file = simulate(), tmp_path / "head.onnx"
    file.write_bytes(trace_head(HEADS["protonet"]((4, 1, 1), None), 16).SerializeToString())
    head = open_head(ModelFile("trt", file), EngineOptions(classes=5), None)
    for queries, classes in [(1, 5), (16, 5), (3, 40)]:
        assert head(np.ones((queries, 4), np.float32), np.ones((classes, 4), np.float32)).shape == (queries, classes)
    assert driver.calls["build"] == 1


def test_another_gpu_or_version_gets_its_own_engine(trt_bundle, simulate):
    for options, expected in [({}, 1), ({}, 0), ({"name": "Xavier"}, 1), ({"version": "10.3.0"}, 1)]:
        driver = simulate(**options)
        edgekit.verify(trt_bundle)
        assert driver.calls["build"] == expected


@pytest.mark.parametrize("can_capture", [True, False])
def test_repeated_calls_replay_a_graph_where_they_can_and_free_their_memory(trt_bundle, simulate, can_capture):
    driver = simulate(can_capture=can_capture)
    runner = Bundle(trt_bundle).open_runner()
    assert len({runner.run(row[None]).embedding.tobytes() for row in PIXELS[:5]}) == 5
    assert (driver.calls["cuStreamBeginCapture_v2"], driver.calls["cuGraphLaunch"]) == (1, 4 * can_capture)
    del runner
    assert not driver.memory


def test_a_foreign_file_in_the_cache_is_not_returned(simulate):
    ours, theirs = CacheEntry("Orin"), CacheEntry("Xavier")
    theirs.write(b"engine")
    shutil.copy(theirs.path, ours.path)
    assert (ours.read(), theirs.read()) == (None, b"engine")


def test_a_cache_that_cannot_be_written_costs_only_time(trt_bundle, simulate, tmp_path):
    simulate()
    (tmp_path / "cache").touch()
    assert edgekit.verify(trt_bundle).engine.startswith("TensorRT")


@pytest.mark.parametrize("cause", ["8.2.1 is too old", "libnvdla_compiler.so: cannot open"])
def test_a_stand_in_never_passes_for_tensorrt(trt_bundle, photos, simulate, monkeypatch, tmp_path, capsys, cause):
    simulate("8.2.1")
    if "old" not in cause:
        (tmp_path / "tensorrt.py").write_text(f"raise ImportError({cause!r})")
        monkeypatch.delitem(sys.modules, "tensorrt")
        monkeypatch.syspath_prepend(tmp_path)
    for use in (edgekit.Predictor, edgekit.verify, edgekit.bench):
        with pytest.raises(edgekit.EdgekitError, match=cause):
            use(trt_bundle)
    result = edgekit.eval(trt_bundle, photos)
    assert result.engine.startswith("ONNX Runtime") and result.stands_in_for == "TensorRT"
    assert cause in capsys.readouterr().err
    monkeypatch.setattr(stand_in, "Board", lambda: SimpleNamespace(jetson_linux="36.4.3"))
    with pytest.raises(edgekit.EdgekitError, match=cause):
        edgekit.predict(trt_bundle, photos)


def test_the_gpu_benchmarks_round_trip(simulate, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    simulate()
    assert import_module("benchmarks.gpu").driver_round_trip().startswith("Orin")


def test_the_simulated_driver_knows_only_real_calls():
    with pytest.raises(AttributeError):
        SimulatedDriver().cuStreamSyncronize(0)
    with pytest.raises(AssertionError):
        SimulatedDriver().cuInit()
