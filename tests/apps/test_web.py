import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from PIL import Image
from playwright.sync_api import expect

import edgekit

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
PACKAGE = Path(edgekit.__file__).parent / "exporting/apps/web/package.json"


@pytest.fixture(scope="module")
def node_modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    shutil.copy(PACKAGE, folder)
    subprocess.run(["npm", "install", "--prefer-offline", "--no-audit", "--ignore-scripts"], cwd=folder, check=True)
    return folder / "node_modules"


@pytest.fixture
def open_demo(page, node_modules, tmp_path):
    def visit(bundle):
        (bundle / "web/node_modules").symlink_to(node_modules)
        page.goto(f"http://127.0.0.1:{server.server_port}/{bundle.name}/web/")
        expect(page.locator("#choose")).to_be_enabled(timeout=60_000)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever).start()
        yield visit
        server.shutdown()


@pytest.mark.parametrize("kind", ["enrolled", "protonet"])
def test_the_demo_page_answers_as_predict_does(kind, page, open_demo, run, protonet, odd_classes, queries, tmp_path):
    bundle, rotated, exif = tmp_path / "bundle", tmp_path / "rotated.jpg", Image.Exif()
    if kind == "protonet":
        edgekit.export(protonet, app="web", precision="fp32", out=bundle)
    else:
        edgekit.export(run, app="web", precision="int8", out=bundle)
        edgekit.enroll(bundle, odd_classes, out=bundle, force=True)
    exif[0x0112] = 6
    Image.open(queries[1]).convert("RGB").resize((970, 710)).save(rotated, exif=exif)
    open_demo(bundle)
    assert page.inner_text("#test") == "Self-test passed"
    for expected in edgekit.predict(bundle, rotated, *queries.values()):
        page.evaluate("document.getElementById('result').hidden = true")
        page.set_input_files("#file", expected.path)
        expect(page.locator("#result")).to_be_visible()
        assert page.locator(".name").first.inner_text() == expected.label
        assert float(page.locator(".share").first.inner_text()[:-1]) == pytest.approx(100 * expected.confidence, abs=5)
        if abs(expected.margin) > 0.5:
            assert page.inner_text("#label") == ("Unknown" if expected.unknown else expected.label)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && document.images.length == 1")

    page.set_input_files("#file", bundle / "labels.txt")
    expect(page.locator("#status")).to_contain_text("Cannot read that photo")
    expect(page.locator("#result")).to_be_hidden()
    page.click("#camera")
    expect(page.locator("#latency")).to_be_visible()


def test_the_self_test_notices_a_wrong_crop(page, open_demo, run, tmp_path):
    bundle = edgekit.export(run, app="web", precision="fp32", out=tmp_path / "bundle").bundle
    manifest = bundle / "web/model/manifest.json"
    manifest.write_text(manifest.read_text().replace('"crop"', '"pad"'))
    open_demo(bundle)
    assert page.inner_text("#test").startswith("Self-test failed")


@pytest.mark.parametrize("kind", ["wide", "multilabel"])
def test_the_page_applies_thresholds(kind, page, open_demo, frames, mosaics, request, tmp_path):
    recall, files = (
        ({"defect": 95}, frames.glob("test/*/[01].png")) if kind == "wide" else (None, mosaics.glob("*/1-?.png"))
    )
    run = request.getfixturevalue(f"{kind}_run")
    bundle = edgekit.export(
        run, app="web", precision="fp32", recall=recall, unknown_rate=0, out=tmp_path / "bundle"
    ).bundle
    open_demo(bundle)
    assert page.inner_text("#test") == "Self-test passed"
    for expected in edgekit.predict(bundle, *files):
        page.evaluate("document.getElementById('result').hidden = true")
        page.set_input_files("#file", expected.path)
        expect(page.locator("#result")).to_be_visible()
        names = [expected.label] if expected.labels is None else expected.labels or ["No label"]
        assert sorted(page.inner_text("#label").split(", ")) == sorted(names)
