import json
import subprocess
import sys
from pathlib import Path

from samples import TINY, TINY_EPISODES, TINY_TEACHER

import edgekit
from edgekit.runs.reading import Run


def torchrun(*arguments):
    options = ["--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=300)


def test_two_processes_share_the_work_and_resume(photos, class_splits, run, tmp_path):
    options = {"data": str(photos), "overrides": TINY | {"train.epochs": 28}}
    episodic = {"data": str(class_splits), "recipe": "rsad-conv4", "overrides": TINY_EPISODES | TINY_TEACHER}
    plan = [
        {"folder": str(tmp_path / "whole"), "options": options, "noted": True},
        {"folder": str(tmp_path / "broken"), "options": options, "stop_after": 2},
        {"folder": str(tmp_path / "broken"), "options": options, "stop_after": 2},  # would stop again, if started anew
        {"folder": str(tmp_path / "rsad"), "options": episodic},
    ]
    torchrun(Path(__file__).with_name("distributed_worker.py"), json.dumps(plan))
    first, second = (json.loads((tmp_path / f"whole/seen{rank}.json").read_text()) for rank in (0, 1))
    whole = Run(tmp_path / "whole/0/run")
    assert {*first["decoded"], *second["decoded"]} == {str(path) for path in photos.glob("*/*/*")}
    assert 20 < len(second["decoded"]) < 90 and 20 < len(second["taught"]) < 60
    assert whole.split() == Run(run).split()
    assert len({*first["trained"], *second["trained"]}) == len(whole.split()["train"])
    assert len(first["trained"]) == len(second["trained"]) == 28 * 48
    assert edgekit.eval(whole.path, photos).top1 == edgekit.eval(run, photos).top1 == 100
    assert Run(tmp_path / "broken/0/run").id == whole.id
    assert Run(tmp_path / "rsad/0/run").document.metrics.val_top1 > 60
    assert not list(tmp_path.glob("*/1/run"))


def test_the_command_line_prints_one_result(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "cache"))
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    printed = torchrun(
        "-m", "edgekit", "distill", photos, "--out", tmp_path / "run", "--minutes=0.2", "--json", *settings
    )
    assert json.loads(printed)["val_top1"] == 100
