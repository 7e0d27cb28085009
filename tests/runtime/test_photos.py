import numpy as np
import pytest
from PIL import Image

from edgekit.runtime.errors import PhotoError
from edgekit.runtime.inputs import photos
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.photos import Preprocessing, prepare, prepare_many

SMALL = Preprocessing(8)


def stripes():
    """Red, green and blue thirds, side by side."""
    return Image.fromarray(np.repeat(np.eye(3, dtype=np.uint8)[None] * 255, 40, 1).repeat(40, 0))


def test_crop_keeps_the_centre_and_pad_keeps_everything():
    assert prepare(stripes(), SMALL)[4, 4].tolist() == [0, 255, 0]
    assert prepare(stripes(), SMALL)[4, 0, 1] > 200
    padded = prepare(stripes(), Preprocessing(12, "pad"))
    assert padded[0, 0].tolist() == [128, 128, 128]
    assert padded[6, 0].tolist() == [255, 0, 0]


def test_the_margin_is_cut_from_files_and_arrays_alike():
    framed = np.pad(np.full((16, 16, 3), 200, np.uint8), ((8, 8), (8, 8), (0, 0)))
    for photo in (framed, Image.fromarray(framed)):
        assert prepare(photo, Preprocessing(32, margin=0.3)).min() == 200


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tiff"])
@pytest.mark.parametrize(
    ("orientation", "stored_as"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")]
)
def test_photos_are_turned_upright(tmp_path, suffix, orientation, stored_as):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stripes().transpose(Image.Transpose[stored_as]).save(tmp_path / f"a.{suffix}", exif=exif)
    pixels = prepare(tmp_path / f"a.{suffix}", Preprocessing(12, "pad"))
    assert pixels[6, [0, 6, 11]].argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("deep.png", Image.fromarray(np.full((9, 9), 32896, np.uint16)), [128, 128, 128]),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), [255, 255, 255]),
        ("palette.gif", Image.new("RGB", (9, 9), (255, 0, 0)), [255, 0, 0]),
        ("cmyk.jpg", Image.new("CMYK", (9, 9), (255, 0, 0, 0)), [0, 255, 255]),
    ],
)
def test_other_pixel_formats_become_what_a_viewer_shows(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert prepare(tmp_path / name, SMALL)[4, 4].tolist() == expected


def test_bgr_arrays_are_swapped_and_float_arrays_refused():
    pixels = np.asarray(stripes())
    assert np.array_equal(
        prepare(pixels[..., ::-1], Preprocessing(9, "pad"), "bgr"), prepare(pixels, Preprocessing(9, "pad"))
    )
    with pytest.raises(PhotoError, match="uint8"):
        prepare(pixels / 255, SMALL)


def test_bad_files_become_errors_in_their_place(tmp_path):
    stripes().save(tmp_path / "good.jpg")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:-120])
    results = prepare_many([tmp_path / f"{name}.jpg" for name in ("empty", "good", "cut", "absent")], SMALL)
    assert [isinstance(result, PhotoError) for result in results] == [True, False, True, True]


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PIXELS", 100)
    stripes().save(tmp_path / "a.png")
    with pytest.raises(PhotoError, match="limit"):
        prepare(tmp_path / "a.png", SMALL)


def test_a_reused_camera_buffer_gives_each_frame():
    def frames():
        buffer = np.zeros((8, 8, 3), np.uint8)
        for value in range(40):
            buffer[:] = value
            yield buffer

    for threads in (1, 2):
        assert [int(p[0, 0, 0]) for p in list(prepare_many(frames(), SMALL, threads=threads))] == list(range(40))


def test_walking_follows_links_but_not_loops_or_litter(tmp_path):
    for name in ("real/a.JPG", "real/._a.JPG", "real/notes.txt", "real/__MACOSX/b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "real/loop").symlink_to(tmp_path / "real")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert expand_photos([tmp_path / "link"]) == [str(tmp_path / "link/a.JPG")]


@pytest.mark.parametrize("form", ["HEIF", "MPO", "TIFF", "BMP", "GIF", "WEBP", "AVIF"])
def test_a_photo_is_read_by_its_content(tmp_path, form):
    photos._enable_heic()
    frames = {"save_all": True, "append_images": [Image.new("RGB", (120, 40))]} if form == "MPO" else {}
    stripes().save(tmp_path / "a.JPG", form, **frames)
    assert prepare(tmp_path / "a.JPG", Preprocessing(12, "pad"))[6, [0, 6, 11]].argmax(1).tolist() == [0, 1, 2]


def test_a_huge_photo_shrinks_first_and_is_still_turned(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    stripes().resize((1200, 400)).save(tmp_path / "a.png", exif=exif)
    expected = prepare(tmp_path / "a.png", Preprocessing(12, "pad"))
    monkeypatch.setattr(photos, "_HUGE_PIXELS", 100)
    assert np.abs(prepare(tmp_path / "a.png", Preprocessing(12, "pad")) - expected.astype(int)).max() <= 3


def test_a_photo_that_does_not_fit_into_memory_costs_only_its_own_answer(tmp_path, monkeypatch):
    stripes().save(tmp_path / "a.png")
    Image.new("I;16", (9, 9)).save(tmp_path / "b.png")
    monkeypatch.setattr(photos, "to_eight_bits", lambda *_, **__: np.empty(2**60, np.uint8))
    small, huge = prepare_many([tmp_path / "a.png", tmp_path / "b.png"], SMALL)
    assert small.shape == (8, 8, 3) and "memory" in str(huge)


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_an_array_of_the_inputs_shape_gives_what_its_image_gives(fit):
    frame = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)
    preprocessing = Preprocessing(24, fit, width=40)
    pixels = prepare(frame, preprocessing)
    assert np.array_equal(pixels, prepare(Image.fromarray(frame), preprocessing))
    assert not np.shares_memory(pixels, frame)
