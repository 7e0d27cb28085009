"""Runs and bundles as earlier releases wrote them. docs/formats.md says how the archives were made."""

import tarfile
from pathlib import Path

import pytest
from samples import write_photos

import edgekit


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_they_answer_verify_and_export(stored, photos):
    assert edgekit.verify(stored / "bundle").passed
    again = edgekit.export(stored / "run", target="onnx", precision="fp32", out=stored / "again").bundle
    for model in (stored / "run", stored / "bundle", again):
        assert edgekit.eval(model, photos).top1 == 100


def test_they_enrol(stored):
    new = write_photos(stored / "new", 3, colours={"yellow": (240, 230, 30), "cyan": (30, 230, 240)})
    assert (
        edgekit.eval(edgekit.enroll(stored / "bundle", new, out=stored / "only", replace=True).bundle, new).top1 == 100
    )
    with pytest.raises(edgekit.EdgekitError, match="Export its run again"):
        edgekit.enroll(stored / "bundle", new, out=stored / "more")
    again = edgekit.export(stored / "run", target="onnx", precision="fp32", out=stored / "again").bundle
    assert len(edgekit.enroll(again, new, out=stored / "more").classes) == 5
