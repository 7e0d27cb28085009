import os

import pytest

import edgekit
from edgekit.data import cache


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path))


def entry(key):
    return cache.cached("x", key, "", lambda: [lambda: {"a": bytes(600)}, lambda: {"a": bytes(400)}])


def test_old_entries_go_beyond_the_cap(monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE_GB", "2.5e-6")
    oldest, old = entry("a"), entry("b")
    for age, folder in enumerate((oldest, old)):
        os.utime(folder, (age, age))
    monkeypatch.setattr(cache, "_used_here", set())
    assert [folder.exists() for folder in (entry("c"), old, oldest)] == [True, True, False]


def test_a_damaged_entry_is_built_again():
    (entry("a") / "a").write_bytes(b"cut")
    assert (entry("a") / "a").stat().st_size == 1000


def test_clearing_spares_what_is_not_ours(tmp_path):
    (tmp_path / "mine").touch()
    stored = entry("a")
    assert edgekit.cache(clear=True).size_mb == 0
    assert (stored.exists(), (tmp_path / "mine").exists()) == (False, True)
