import json
from pathlib import Path

import pytest

import edgekit
from edgekit import EdgekitError
from edgekit.runtime.storage.documents import hash_files
from edgekit.runtime.storage.staging import claimed, staged


def publish(out, name):
    with staged(out, "index.json") as folder:
        (folder / name).write_text(name)
        (folder / "index.json").write_text(json.dumps({"files": hash_files(folder), "versions": {"edgekit": "0"}}))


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
    with claimed(tmp_path / "out", "index.json", force=False), pytest.raises(EdgekitError, match="Another edgekit"):
        claimed(tmp_path / "out", "index.json", force=True).__enter__()


def test_a_folder_that_is_not_ours_is_left_as_it_was(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(EdgekitError, match="--force"):
        claimed(tmp_path, "index.json", force=False).__enter__()
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize("moves", [0, 1])
def test_an_interrupted_move_is_finished_by_the_next_command(tmp_path, monkeypatch, moves):
    publish(tmp_path, "old")
    allowed = [Path.replace] * moves
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(Path, "replace", lambda *paths: allowed.pop()(*paths))
        publish(tmp_path, "new")
    assert not (tmp_path / "index.json").exists()
    with pytest.raises(EdgekitError, match="--force"):
        claimed(tmp_path, "other.json", force=False).__enter__()
    with claimed(tmp_path, "index.json", force=False):
        assert list(json.loads((tmp_path / "index.json").read_text())["files"]) == ["new"]
        publish(tmp_path, "newer")
    assert {path.name for path in tmp_path.iterdir()} == {"index.json", "newer"}


@pytest.mark.parametrize("name", ["README.md", "labels.txt", "manifest.json", "web/index.html", "reference"])
def test_force_never_replaces_a_users_file(run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(EdgekitError, match=f"{name} is not as edgekit wrote it"):
        edgekit.export(run, app="web", precision="fp32", out=tmp_path, force=True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_force_spares_a_file_that_the_user_has_edited(run, bundle_copy):
    (bundle_copy / "README.md").write_text("mine now")
    with pytest.raises(EdgekitError, match="not as edgekit wrote it"):
        edgekit.export(run, target="onnx", precision="fp32", out=bundle_copy, force=True)


def test_runs_bundles_and_demos_never_land_on_other_things(run, bundle_copy, photos, tmp_path):
    with pytest.raises(EdgekitError, match="holds a run"):
        edgekit.export(run, target="onnx", out=run, force=True)
    with pytest.raises(EdgekitError, match="holds a bundle"):
        edgekit.distill(photos, out=bundle_copy, force=True)
    (tmp_path / "report.html").touch()
    (tmp_path / "pictograms").mkdir()
    with pytest.raises(EdgekitError, match=r"report\.html is not as"):
        edgekit.distill(photos, out=tmp_path, force=True)
    with pytest.raises(EdgekitError, match="pictograms is not as"):
        edgekit.demo(tmp_path, force=True)
