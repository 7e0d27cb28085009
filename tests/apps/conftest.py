import pytest
from PIL import Image
from samples import TINY_EPISODES, write_photos

import edgekit


@pytest.fixture(scope="session")
def protonet(class_splits, tmp_path_factory):
    out = tmp_path_factory.mktemp("protonet")
    return edgekit.distill(class_splits, out=out, recipe="protonet", overrides=TINY_EPISODES).run


@pytest.fixture(scope="session")
def queries(photos, odd_classes, tmp_path_factory):
    """PNG files by EXIF orientation: trained, enrolled and foreign things, off centre, one of them transparent."""
    folder = tmp_path_factory.mktemp("queries")
    foreign = write_photos(folder, 1, colours={"black": (0, 0, 0)})
    sources = [*sorted(photos.glob("test/*/[01].jpg"))[1:], *odd_classes.glob("*/0.jpg"), foreign / "black/0.jpg"]
    for orientation, source in enumerate(sources, 1):
        exif, image = Image.Exif(), Image.open(source).crop((3, 0, 100, 71)).convert("RGBA")
        exif[0x0112] = orientation
        image.paste((9, 9, 9, 0), (20, 0, 40, 9 * (orientation == 2)))
        image.save(folder / f"{orientation}.png", exif=exif)
    return {orientation: folder / f"{orientation}.png" for orientation in range(1, 9)}
