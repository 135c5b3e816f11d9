import ctypes
import errno
import os
import threading

import pytest

from wengert._impl.base import config, disk_cache
from wengert._impl.base.system import host
from wengert.experimental.compilation_cache import compilation_cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WENGERT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_entries_come_back_and_are_private(folder):
    assert disk_cache.get("key") is None
    disk_cache.put("key", b"code")
    assert disk_cache.get("key") == b"code"
    assert disk_cache.get("other") is None
    for path in [folder, *folder.rglob("*")]:
        assert host.is_private(str(path)) and (os.name == "nt" or path.stat().st_mode & 0o077 == 0)


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: x + b"\0"]
)
def test_a_damaged_entry_is_a_miss_until_it_is_replaced(folder, damage):
    disk_cache.put("key", b"code")
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.get("key") is None
    disk_cache.put("key", b"code")
    assert disk_cache.get("key") == b"code"


def test_an_entry_under_another_name_is_a_miss(folder):
    disk_cache.put("first", b"one")
    (first,) = files(folder)
    disk_cache.put("second", b"two")
    (second,) = set(files(folder)) - {first}
    first.replace(second)
    assert disk_cache.get("second") is None


def let_everyone_write(path):
    if os.name != "nt":
        return path.chmod(0o777)
    security, descriptor, access_list = ctypes.windll.advapi32, ctypes.c_void_p(), 4
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), access_list, descriptor)


@pytest.mark.parametrize("part", [lambda path: path, lambda path: path.parent])
def test_what_others_can_write_is_not_trusted(folder, part):
    disk_cache.put("key", b"code")
    let_everyone_write(part(files(folder)[0]))
    assert disk_cache.get("key") is None


def test_it_can_be_switched_off(folder, monkeypatch):
    with config.enable_compilation_cache(False):
        disk_cache.put("key", b"code")
    assert not folder.exists()
    for word in ("", "off", "0"):
        monkeypatch.setenv("WENGERT_CACHE_DIR", word)
        assert disk_cache.directory() is None


def test_the_folder_follows_the_settings(tmp_path, monkeypatch):
    monkeypatch.delenv("WENGERT_CACHE_DIR")
    monkeypatch.setenv("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME", str(tmp_path))
    assert disk_cache.directory() == str(tmp_path / "wengert")
    with config.compilation_cache_dir(tmp_path / "mine"):
        assert disk_cache.directory() == str(tmp_path / "mine" / "wengert")


def test_a_folder_that_cannot_be_made_is_harmless(folder):
    folder.write_text("a file")
    disk_cache.put("key", b"code")
    assert disk_cache.get("key") is None


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "replace", refuse)
    disk_cache.put("key", b"code")
    assert files(folder) == []


def test_the_size_is_bounded_and_other_files_are_left(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SIZE_LIMIT", 1 << 20)
    disk_cache.put("first", b"code")
    foreign = files(folder)[0].with_name("notes.txt")
    foreign.write_text("mine")
    for i in range(400):
        disk_cache.put(str(i), bytes(7000))
    disk_cache.put("too big", bytes(1 << 20))
    assert sum(path.stat().st_size for path in files(folder)) <= 1 << 20
    assert disk_cache.get("399") == bytes(7000)
    assert foreign.exists()


def test_a_large_entry_is_kept_in_pieces_and_needs_them_all(folder):
    content = os.urandom(9 << 20)
    disk_cache.put("key", content)
    assert disk_cache.get("key") == content
    max(files(folder), key=lambda path: path.stat().st_size).unlink()
    assert disk_cache.get("key") is None


def test_racing_writers_never_show_a_partial_entry():
    contents, seen = [bytes([i]) * 100_000 for i in range(8)], []
    misses = [None] * (os.name == "nt")  # there, a file can't be opened while it is replaced

    def race(content):
        for _ in range(10):
            disk_cache.put("key", content)
            seen.append(disk_cache.get("key") in contents + misses)

    threads = [threading.Thread(target=race, args=(content,)) for content in contents]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [True] * 80


def test_the_folder_can_be_set_by_a_call(tmp_path, monkeypatch):
    monkeypatch.delenv("WENGERT_CACHE_DIR")
    compilation_cache.set_cache_dir(str(tmp_path))
    try:
        assert disk_cache.directory() == str(tmp_path / "wengert")
    finally:
        config.compilation_cache_dir.set_global(None)
