import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from samples import QUICK, load

import edgekit
from edgekit.runtime.inputs.photos import Preprocessing, prepare

GREYS = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
GREYS[:, :4, :4], GREYS[:, -4:, -4:] = 0, 255


def save_colour_png(values, path):
    """Pillow cannot write 16-bit colour."""
    height, width = values.shape
    rows = b"".join(b"\0" + row.tobytes() for row in values.repeat(3, 1).astype(">u2"))
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(rows)),
        (b"IEND", b""),
    ]
    packed = (
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body)) for kind, body in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def write(root, convert, suffix, save=lambda values, path: Image.fromarray(values).save(path)):
    for number, grey in enumerate(GREYS):
        (root / f"class{number % 2}").mkdir(parents=True, exist_ok=True)
        save(convert(grey.astype(np.uint16)), root / f"class{number % 2}/{number}.{suffix}")
    return root


@pytest.mark.parametrize(
    "form",
    [
        (lambda v: v * 16, "tiff"),  # 12 bits
        (lambda v: v * 4, "png"),
        (lambda v: v * 257, "png"),
        (lambda v: 29_000 + 3 * v, "png"),  # a thermal camera
        (lambda v: (v / 10 - 5).astype(np.float32), "tiff"),
        (lambda v: v * 16, "png", save_colour_png),
    ],
)
def test_any_part_of_the_range_gives_the_pixels_of_8_bits(tmp_path, form):
    plain, deep = (
        load(write(tmp_path / "plain", lambda v: v.astype(np.uint8), "png")),
        load(write(tmp_path / "deep", *form)),
    )
    assert np.array_equal(deep.pixels, plain.pixels) and np.array_equal(deep.val_pixels, plain.val_pixels)


def test_the_range_reaches_the_bundle_and_other_ranges_are_refused(tmp_path, bundle):
    data = write(tmp_path / "data", lambda v: v * 16, "png")
    run = edgekit.distill(data, out=tmp_path / "run", overrides=QUICK, teacher="none").run
    deep = edgekit.export(run, target="onnx", precision="fp32", out=tmp_path / "bundle").bundle
    assert "4080 becomes 255" in (deep / "README.md").read_text()
    twelve, sixteen = (GREYS[0].astype(np.uint16) * factor for factor in (16, 257))
    answers = edgekit.Predictor(deep).predict([Image.fromarray(GREYS[0]), data / "class0/0.png", twelve, sixteen])
    assert all(np.allclose(answer.embedding, answers[0].embedding, atol=1e-4) for answer in answers[1:3])
    assert "the model knows 0 to 4080" in answers[3].error
    assert "only part of its 16 bits" in edgekit.predict(bundle, data / "class0/0.png")[0].error


def test_a_deep_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREYS[0]).astype(np.uint16) * 257).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(prepare(tmp_path / "a.png", Preprocessing(32))[..., 0], GREYS[0])
