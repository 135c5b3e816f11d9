"""Bytes kept on disk between processes. Any failure here is only a miss.

The entries are machine code, so a folder that another user could write to is never used.
Entries are spread over shards, and each group of shards has an equal part of the size limit, so
that keeping within the limit never has to list the whole of a large cache.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256

from wengert._impl.base import config
from wengert._impl.base.source import PACKAGE_PATH
from wengert._impl.base.system import host

SIZE_LIMIT = 256 << 20
_FORMAT = 2  # of an entry. It is part of every key, so no other format is ever read.
_SHARDS = 64
_GROUP_BYTES = 4 << 20  # the least part of a group
_PIECE_BYTES = 512 << 10  # a larger entry is a list of pieces, which spread over the groups
_WHOLE, _IN_PIECES = b"w", b"p"
_BLOCK = 4096  # the least that a file takes on disk
_SUFFIX = ".wengert"
_DIGEST_BYTES = 32
# Sources changed since a little before this import may not be the ones that are running.
_SOURCES_SETTLED_BY = time.time() - 2


def directory() -> str | None:
    """Where entries are kept, if anywhere. `WENGERT_CACHE_DIR` may be empty, `off` or `0`."""
    if not (config.enable_compilation_cache.value and config.compilation_cache_max_size.value):
        return None
    chosen = os.environ.get("WENGERT_CACHE_DIR")
    if chosen is not None:
        return None if chosen.lower() in ("", "off", "0") else os.path.expanduser(chosen)
    configured = config.compilation_cache_dir.value
    if configured and "://" not in configured:
        return os.path.join(os.path.expanduser(configured), "wengert")
    parent = host.cache_folder()
    return os.path.join(parent, "wengert") if os.path.isabs(parent) else None


def get(key: str) -> bytes | None:
    """What `put` stored under `key`, if it is still there and whole."""
    entry = _read(key)
    if entry is None or entry[:1] == _WHOLE:
        return entry and entry[1:]
    pieces = [_read(name) for name in entry[1:].decode().splitlines()]
    return None if None in pieces else b"".join(pieces)  # type: ignore[arg-type]


def put(key: str, content: bytes) -> None:
    """Store `content`, and drop the entries used longest ago if there is no room."""
    if len(content) <= _PIECE_BYTES:
        return _write(key, _WHOLE + content)
    if 4 * len(content) > _limit():
        return None
    pieces = [content[i : i + _PIECE_BYTES] for i in range(0, len(content), _PIECE_BYTES)]
    names = [f"piece {sha256(piece).hexdigest()}" for piece in pieces]
    for name, piece in zip(names, pieces):
        _write(name, piece)
    return _write(key, _IN_PIECES + "\n".join(names).encode())


def _limit() -> int:
    chosen = config.compilation_cache_max_size.value
    return SIZE_LIMIT if chosen == -1 else int(chosen)


def _read(key: str) -> bytes | None:
    path, digest = _locate(key)
    if path is None:
        return None
    try:
        if not host.is_private(os.path.dirname(path)):
            return None
        with open(path, "rb", buffering=0) as file:
            if not host.is_private(path, file.fileno()):
                return None
            stored = file.read()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != sha256(digest + content).digest():
        return None
    with suppress(OSError):
        os.utime(path)
    return content


def _write(key: str, content: bytes) -> None:
    (path, digest), limit = _locate(key), _limit()
    groups = min(max(limit // _GROUP_BYTES, 1), _SHARDS)
    room = limit // groups - _size_on_disk(_DIGEST_BYTES + len(content))
    if path is None or room < 0:
        return
    shard = os.path.dirname(path)
    unfinished = f"{path}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}"
    try:
        if not os.path.isdir(shard):
            for folder in (os.path.dirname(shard), shard):
                os.makedirs(folder, 0o700, exist_ok=True)
        if not host.is_private(shard):
            return
        root, name = os.path.split(shard)
        group = range(int(name, 16) % groups, _SHARDS, groups)
        _shrink([os.path.join(root, f"{i:02x}") for i in group], room)
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(sha256(digest + content).digest() + content)
        os.replace(unfinished, path)
    except OSError:
        with suppress(OSError):
            os.unlink(unfinished)


def key_with_sources(description: str) -> str | None:
    """A cache key for code that this package's sources determine, or None if none can serve."""
    fingerprint = directory() and _source_fingerprint()
    return fingerprint and f"{description} {fingerprint}"


@cache
def _source_fingerprint() -> str | None:
    """A digest of the package's sources, wherever they are, or None if that can't be told.

    Reading them all is slow, so it is itself stored, by their paths, sizes and times.
    """
    try:
        files = sorted(_source_files(PACKAGE_PATH))
        if not files or max(changed for _, _, changed in files) > _SOURCES_SETTLED_BY:
            return None
        if known := get(key := f"sources {files}"):
            return known.decode()
        digest = source_digest()
        if files != sorted(_source_files(PACKAGE_PATH)):
            return None
    except OSError:
        return None
    put(key, digest.encode())
    return digest


def source_digest() -> str:
    """A digest of the content of the package's sources."""
    digest = sha256()
    for path, size, _ in sorted(_source_files(PACKAGE_PATH)):
        with open(path, "rb") as file:
            digest.update(f"{path.removeprefix(PACKAGE_PATH)} {size} ".encode() + file.read())
    return digest.hexdigest()


def _source_files(folder: str) -> Iterator[tuple[str, int, float]]:
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.path, status.st_size, host.last_change(status)
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _source_files(entry.path)


def _locate(key: str) -> tuple[str | None, bytes]:
    root = directory()
    if root is None:
        return None, b""
    digest = sha256(f"{_FORMAT} {key}".encode()).digest()
    return os.path.join(root, f"{digest[0] % _SHARDS:02x}", digest.hex() + _SUFFIX), digest


def _size_on_disk(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK


def _shrink(shards: list[str], room: int) -> None:
    """Keep the latest entries that fit in `room`. What a killed writer left ages like the rest."""
    entries = []
    for shard in shards:
        with suppress(OSError), os.scandir(shard) as listing:
            for entry in listing if host.is_private(shard) else ():
                if entry.name.endswith(_SUFFIX):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        entries.append((status.st_mtime_ns, status.st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        room -= _size_on_disk(size)
        if room < 0:
            with suppress(FileNotFoundError):
                os.unlink(path)
