import re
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
from edgekit.runtime.inputs.photos import prepare

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
PACKAGE = Path(edgekit.__file__).parent / "exporting/apps/web/package.json"
PREPARE = """async (name) => {
    const { prepare } = await import("./preprocessing.js");
    const { preprocessing } = await (await fetch("model/manifest.json")).json();
    return Array.from(await prepare(await (await fetch(name)).blob(), preprocessing));
}"""
DELAY_ONCE = """() => {
    const decode = createImageBitmap;
    window.createImageBitmap = async (...given) => {
        window.createImageBitmap = decode;
        await new Promise((resolve) => setTimeout(resolve, 700));
        window.delayed = true;
        return decode(...given);
    };
}"""
TAP_THRICE = """() => {
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    window.streams = [];
    navigator.mediaDevices.getUserMedia = (wanted) => open(wanted).then((one) => (streams.push(one), one));
    for (let tap = 0; tap < 3; tap++) document.getElementById("camera").click();
}"""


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


def test_the_page_with_awkward_photos_users_and_files(page, open_demo, run, photos, tmp_path):
    bundle, red, blue = (
        edgekit.export(run, app="web", precision="fp32", out=tmp_path / "bundle").bundle,
        *(photos / f"test/{name}/0.jpg" for name in ("red", "blue")),
    )
    open_demo(bundle)
    preprocessing, image = edgekit.Predictor(bundle).model.preprocessing, Image.open(red).crop((3, 0, 100, 71))
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        image.save(file := bundle / f"web/{orientation}.webp", exif=exif, lossless=True)
        assert page.evaluate(PREPARE, file.name) == prepare(file, preprocessing).ravel().tolist()

    page.evaluate(DELAY_ONCE)
    for photo in (red, blue):
        page.set_input_files("#file", photo)
    page.wait_for_function("window.delayed")
    page.wait_for_timeout(200)
    assert page.locator(".name").first.inner_text() == "blue" and page.input_value("#file") == ""

    page.evaluate(TAP_THRICE)
    page.wait_for_function("streams.length == 2")
    page.click("#camera")
    page.wait_for_function("streams.every((stream) => !stream.active)")
    page.set_input_files("#file", {"name": "a.heic", "mimeType": "image/heic", "buffer": b"\0\0\0\x18ftypheic\0\0"})
    expect(page.locator("#status")).to_contain_text("HEIC photo")

    support, manifest = bundle / "web/model/support.bin", bundle / "web/model/manifest.json"
    support.write_bytes(bytes(support.stat().st_size))
    page.route("**/model/*", lambda route: route.continue_())  # which turns the browser's cache off
    page.reload()
    expect(page.locator("#test")).to_have_text("Self-test failed: support.bin", timeout=60_000)
    manifest.write_text(manifest.read_text().replace('"crop"', '"pad"'))
    page.reload()
    expect(page.locator("#test")).to_contain_text("Self-test failed: reference/", timeout=60_000)
    manifest.unlink()
    page.reload()
    expect(page.locator("#status")).to_have_text(re.compile(r"Cannot start: Cannot load .*manifest.json \(404\)\.$"))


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


def test_webassemblys_timings_choose_the_precision(run, tmp_path):
    result = edgekit.export(run, app="web", max_drop=100, out=tmp_path)
    floating, integer = result.candidates
    assert floating.timed_on == integer.timed_on == "WebAssembly in Node.js"
    assert result.precision == ("int8" if integer.speedup >= 1.05 else "fp32")
