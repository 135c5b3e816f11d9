"""Whatever happens to the disk cache, a process gets the right result."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from native_programs import run_python

PROGRAM = """
import wengert, wengert.numpy as jnp
print(int(wengert.jit(lambda x: (x * 3).sum())(jnp.arange(100))))
"""


def is_right(folder, prelude=""):
    return run_python(prelude + PROGRAM, WENGERT_CACHE_DIR=str(folder)).strip() == "14850"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-99] + bytes(range(99)),
        lambda _: b"",
    ],
)
def test_damaged_entries(tmp_path, damage):
    assert is_right(tmp_path) and entries(tmp_path)
    for path in entries(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    assert is_right(tmp_path) and is_right(tmp_path)


def test_a_full_disk(tmp_path):
    pytest.importorskip("resource", reason="needs a limit on the size of files")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert is_right(tmp_path, f"import sys; sys.dont_write_bytecode = True; {limit}")
    assert len(entries(tmp_path)) <= 1  # the digest of the sources, which is all that fits


def test_a_read_only_folder(tmp_path):
    tmp_path.chmod(0o500)
    assert is_right(tmp_path) and is_right("/proc/self")  # the second is read-only even for root


def test_eight_processes_race(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, [tmp_path] * 8))
    assert is_right(tmp_path)


def test_a_kill_before_an_entry_is_complete(tmp_path):
    dying = """
import os
def die(partial, final):
    if str(final).endswith(".wengert"):
        os.truncate(partial, 50)
        os._exit(9)
os.replace = die
"""
    with pytest.raises(AssertionError, match="status 9"):
        is_right(tmp_path, dying)
    assert entries(tmp_path) and is_right(tmp_path)
