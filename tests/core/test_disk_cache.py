"""The cache of compiled code gives back only what is whole, and stays within its bound."""

import os

import pytest

from gputool_core.disk_cache import prune, read_cached, write_cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "gputool"


def test_a_damaged_file_counts_as_missing(folder):
    write_cached("build/item", b"code")
    assert read_cached("build/item") == b"code"
    (path := folder / "build" / "item").write_bytes(path.read_bytes()[:-1])
    assert read_cached("build/item") is None


def test_pruning_keeps_what_was_used_last(folder):
    names = [f"build{age}/item" for age in range(5)]
    for age, name in enumerate(names):
        write_cached(name, bytes(1000))
        os.utime(folder / name, (0, 10**9 - age))
    read_cached(names[4])
    prune(folder, 2500)
    assert sorted(path.name for path in folder.iterdir()) == ["build0", "build4"]
