import errno
import multiprocessing
import os
import random
import signal
from itertools import count
from pathlib import Path
from time import monotonic

import pytest
from samples import QUICK, command, distill_with_cache, write_photos

import edgekit
from edgekit.runs.reading import Run
from edgekit.runtime.storage.staging import is_vacant

# Each process is forked from one that has done the slow imports.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["edgekit.workflows.distill", "torch._dynamo"])


@pytest.fixture(scope="module")
def few_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("few"), 12)


def started(photos, folder):
    process = processes.Process(target=distill_with_cache, args=(photos, folder))
    process.start()
    return process


def finish(photos, folder):
    process, begun = started(photos, folder), monotonic()
    process.join()
    assert process.exitcode == 0
    return monotonic() - begun


def test_twenty_kills_at_random_moments_resume_to_the_same_weights(few_photos, tmp_path):
    seconds, moments, kills = finish(few_photos, tmp_path / "unbroken"), random.Random(0), 0
    for trial in count():
        folder = tmp_path / str(trial)
        process = started(few_photos, folder)
        process.join(moments.uniform(0, seconds))
        if process.is_alive():
            os.kill(process.pid, signal.SIGKILL if trial % 4 else signal.SIGINT)
        process.join()
        if is_vacant(folder / "run", "run.json", [".edgekit-resume"]):
            kills += 1
            finish(few_photos, folder)
        assert Run(folder / "run").id == Run(tmp_path / "unbroken/run").id
        if kills == 20:
            break


def test_a_full_disk_at_any_write_loses_nothing(few_photos, tmp_path, monkeypatch):
    """Each attempt fails at the first file that no attempt has failed at."""
    expected = Run(edgekit.distill(few_photos, out=tmp_path / "unbroken", overrides=QUICK).run).id
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "cache"))
    failed, real_open = set(), Path.open

    def filling_open(path, mode="r", *arguments, **options):
        file = real_open(path, mode, *arguments, **options)
        place = path.parent if path.suffix == ".partial" else path  # those get a new name each time
        if {"w", "a"} & set(mode) and place not in failed and not path.name.endswith((".json", ".txt", ".yaml")):
            failed.add(place)
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", filling_open)
    while not (tmp_path / "run/run.json").exists():
        try:
            edgekit.distill(few_photos, out=tmp_path / "run", overrides=QUICK)
        except edgekit.EdgekitError as error:
            assert error.errno == errno.ENOSPC and "Free some space" in str(error)
    assert len(failed) > 10
    assert Run(tmp_path / "run").id == expected
    assert not list((tmp_path / "run").glob(".*"))


def test_a_diverging_run_keeps_its_last_good_checkpoint(few_photos, tmp_path, monkeypatch):
    expected = Run(edgekit.distill(few_photos, out=tmp_path / "unbroken", overrides=QUICK).run).id
    with monkeypatch.context() as patch, pytest.raises(edgekit.EdgekitError, match=r"not finite in epoch 3.*Lower"):
        patch.setattr("edgekit.training.loop.Schedule.rate", diverging(edgekit.training.loop.Schedule.rate))
        edgekit.distill(few_photos, out=tmp_path / "run", overrides=QUICK)
    assert Run(edgekit.distill(few_photos, out=tmp_path / "run", overrides=QUICK).run).id == expected


def diverging(rate):
    return lambda schedule, done: 1e38 if schedule.epochs == 3 and done > 0.7 else rate(schedule, done)


@pytest.mark.parametrize("rate", [1e3, 1e9])
def test_a_wild_learning_rate_gets_a_message(few_photos, tmp_path, rate):
    with pytest.raises(edgekit.EdgekitError, match="Lower the recipe's learning rates"):
        edgekit.distill(few_photos, out=tmp_path, overrides=QUICK | {"train.lr": rate, "train.epochs": 9})


def test_strided_pointwise_layers_train_with_avx2(few_photos, tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl beside other tests
    settings = QUICK | {"student.model": "mobileone_s0", "student.size": 64, "teacher.model": "none", "train.epochs": 1}
    result = command("distill", few_photos, "--out", tmp_path, *(f"--set={k}={v}" for k, v in settings.items()))
    assert result.returncode == 0, result.stderr
