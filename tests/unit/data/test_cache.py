import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from dgtune.data import cache
from dgtune.data.cache import find_cached_arrays, get_cache_directory, get_cached_array

VALUES = np.arange(4000, dtype=np.float32).reshape(1000, 4)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DGTUNE_CACHE", str(tmp_path / "cache"))


def load_values(log_path):
    def generate_blocks():
        with log_path.open("a") as file:
            file.write("built\n")
        yield from np.split(VALUES, 10)

    return np.array(get_cached_array("values", len(VALUES), generate_blocks))


def test_dgtune_cache_overrides_the_platform_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert get_cache_directory() == tmp_path / "cache"
    monkeypatch.delenv("DGTUNE_CACHE")
    assert get_cache_directory() == tmp_path / "xdg/dgtune"


def test_concurrent_processes_build_an_entry_once(tmp_path):
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as executor:
        np.testing.assert_array_equal(list(executor.map(load_values, [tmp_path / "log"] * 4)), [VALUES] * 4)
    assert (tmp_path / "log").read_text() == "built\n"


@pytest.mark.parametrize("always_verified_bytes", [0, cache.ALWAYS_VERIFIED_BYTES])
@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:5000], lambda content: content[:5000].ljust(len(content), b"\0")],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_entry_is_rebuilt(monkeypatch, tmp_path, corrupt, always_verified_bytes):
    monkeypatch.setattr(cache, "ALWAYS_VERIFIED_BYTES", always_verified_bytes)
    load_values(tmp_path / "log")
    (path,) = tmp_path.rglob("content")
    path.write_bytes(corrupt(path.read_bytes()))
    assert list(find_cached_arrays("values")) == []
    for _ in range(2):
        np.testing.assert_array_equal(load_values(tmp_path / "log"), VALUES)
    assert (tmp_path / "log").read_text() == "built\n" * 2


def test_interrupted_build_leaves_no_entry_or_temporary_file(tmp_path):
    def generate_blocks():
        yield VALUES[:10]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_cached_array("values", len(VALUES), generate_blocks)
    (entry_directory,) = tmp_path.rglob("values")
    (entry_directory / ".killed-writer.partial").write_bytes(b"partial")
    np.testing.assert_array_equal(load_values(tmp_path / "log"), VALUES)
    assert list(tmp_path.rglob("*.partial")) == []
