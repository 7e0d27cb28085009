import os
import shutil
import sys

import pytest
from hypothesis import settings
from samples import HUES, TINY, write_frames, write_mosaics, write_photos
from simulated_gpu import SimulatedDriver, simulated_tensorrt

import edgekit
from edgekit.runtime.engines.trt import cuda
from edgekit.runtime.engines.trt.session import find_tensorrt

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    os.environ["EDGEKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _shorter_exports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgekit.tasks.evidence._MOST_VIEWS_EACH", 2)
        patch.setattr("edgekit.exporting.precision._TIMING_SECONDS", 0.02)
        yield


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root / "train", 30)
    write_photos(root / "test", 7, seed=1)
    return root


@pytest.fixture(scope="session")
def class_splits(tmp_path_factory):
    root = tmp_path_factory.mktemp("class-splits")
    for split, positions in {"base": (0, 2, 4, 6, 8, 10), "val": (1, 5, 9), "novel": (3, 7, 11)}.items():
        write_photos(root / split, 8, colours=dict(list(HUES.items())[position] for position in positions))
    return root


@pytest.fixture(scope="session")
def odd_classes(tmp_path_factory):
    colours = {'<img src=x onerror="alert(1)">': (250, 250, 250), "${gelb} 黄": (240, 230, 30)}
    return write_photos(tmp_path_factory.mktemp("odd"), 3, colours=colours)


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    return edgekit.distill(photos, out=tmp_path_factory.mktemp("run"), overrides=TINY).run


@pytest.fixture(scope="session")
def bundle(run, tmp_path_factory):
    return edgekit.export(run, target="onnx", precision="fp32", out=tmp_path_factory.mktemp("bundle")).bundle


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    root = tmp_path_factory.mktemp("frames")
    write_frames(root / "train", {"ok": 60, "defect": 20})
    write_frames(root / "test", {"ok": 10, "defect": 10}, seed=1)
    return root


@pytest.fixture(scope="session")
def wide_run(frames, tmp_path_factory):
    overrides = TINY | {"student.size": 48, "student.reshape": True}
    return edgekit.distill(frames, out=tmp_path_factory.mktemp("wide"), overrides=overrides).run


@pytest.fixture(scope="session")
def mosaics(tmp_path_factory):
    root = tmp_path_factory.mktemp("mosaics")
    for seed, (split, count) in enumerate({"train": 160, "test": 20}.items()):
        lines = [f"{file},{'|'.join(names)}" for file, names in write_mosaics(root / "images", count, seed).items()]
        (root / f"{split}.csv").write_text("\n".join(["file,labels", *lines]))
    return root


@pytest.fixture(scope="session")
def multilabel_run(mosaics, tmp_path_factory):
    return edgekit.distill(mosaics, out=tmp_path_factory.mktemp("multilabel"), overrides=TINY).run


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "moved")


@pytest.fixture
def page():
    """A phone-sized page in headless Chromium, with a made-up camera."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=camera) as browser:
        yield browser.new_page(viewport={"width": 390, "height": 844})


@pytest.fixture
def simulate(monkeypatch, tmp_path):
    def install(version="8.5.2.2", **options):
        driver = SimulatedDriver(**options)
        monkeypatch.setitem(sys.modules, "tensorrt", simulated_tensorrt(version, driver))
        monkeypatch.setattr(cuda, "_load_driver", lambda: driver)
        find_tensorrt.cache_clear()
        return driver

    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "cache"))
    yield install
    find_tensorrt.cache_clear()
