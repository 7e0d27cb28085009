import json

import pytest

from edgekit import EdgekitError
from edgekit.data.outputs import claimed
from edgekit.runtime.staging import staged


def publish(out, name):
    with staged(out, "index.json") as folder:
        (folder / name).write_text(name)
        (folder / "index.json").write_text(json.dumps({"files": [name], "versions": {"edgekit": "0"}}))


def test_replacing_removes_our_old_files_and_nobody_elses(tmp_path):
    publish(tmp_path, "old")
    (tmp_path / "notes").touch()
    publish(tmp_path, "new")
    assert {path.name for path in tmp_path.iterdir()} == {"index.json", "new", "notes"}


def test_a_failure_leaves_the_old_output_whole(tmp_path):
    publish(tmp_path, "old")
    with pytest.raises(OSError, match="full"), staged(tmp_path, "index.json") as folder:
        (folder / "old").write_text("half")
        raise OSError("full")
    assert {path.name for path in tmp_path.iterdir()} == {"index.json", "old"}
    assert (tmp_path / "old").read_text() == "old"


def test_one_output_has_one_writer(tmp_path):
    with claimed(tmp_path / "out", force=False), pytest.raises(EdgekitError, match="Another edgekit"):
        claimed(tmp_path / "out", force=True).__enter__()
