"""Runs and bundles that were stored by a release open in every later one. Never regenerate these fixtures."""

from pathlib import Path

import pytest

import edgekit

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format-*"))


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_stored_runs_and_bundles_still_work(folder, photos, tmp_path):
    assert edgekit.verify(folder / "bundle").passed
    exported = edgekit.export(folder / "run", target="openvino", precision="int8", out=tmp_path).bundle
    for model in (folder / "run", folder / "bundle", exported):
        assert edgekit.eval(model, photos).top1 == 100


def test_there_are_fixtures():
    assert FIXTURES
