"""The bytes of an export: a ZIP archive of one JSON document and the data of its arrays."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

VERSION = 1
_FORMAT, _DOCUMENT, _DATA = "wengert.export", "export.json", "data.bin"
LARGEST_DOCUMENT = 64 << 20


class Refusal(ValueError):
    """A file can't be loaded, for a reason that the message gives."""


@contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # from JSON, ZIP, or the rule of any operation
        cause = f"{type(error).__name__}: {str(error)[:200]}".splitlines()[0]
        raise Refusal(f"This export is damaged, so it can't be loaded ({cause}).") from None


def expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _check_length(length: int) -> None:
    if length > LARGEST_DOCUMENT:
        raise Refusal(
            f"The program of this export has {length:,} bytes, and the limit is "
            f"{LARGEST_DOCUMENT:,}. Arrays don't count. Use `scan` for what repeats."
        )


def pack(document: dict[str, Any], data: bytes) -> bytearray:
    whole = {"format": _FORMAT, "version": VERSION, **document}
    text = json.dumps(whole, separators=(",", ":"), allow_nan=False).encode()
    _check_length(len(text))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in ((_DOCUMENT, text), (_DATA, data)):
            archive.writestr(zipfile.ZipInfo(name), content)  # with a fixed date
    return bytearray(file.getbuffer())


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if name == _DOCUMENT:
        _check_length(info.file_size)
    if info.compress_type != zipfile.ZIP_STORED:  # so nothing is larger than the file
        raise Refusal(f"The member {name} of this export is compressed, which is not allowed.")
    return archive.read(info)


def unpack(blob: bytes) -> tuple[dict[str, Any], bytes]:
    if not blob.startswith(b"PK"):
        if b"ML\xefR" in blob:
            raise Refusal(
                "This file was exported by JAX, and holds StableHLO, which Wengert doesn't read. "
                "Export the function again under Wengert."
            )
        raise Refusal("This is not a file that `Exported.serialize` wrote: it is no ZIP archive.")
    with reporting_damage(), zipfile.ZipFile(io.BytesIO(blob)) as archive:
        if _DOCUMENT not in archive.namelist():
            raise Refusal(f"This archive is not an export, or is damaged: it has no {_DOCUMENT}.")
        document = expect(dict, json.loads(_member(archive, _DOCUMENT)))
        if document["format"] != _FORMAT or expect(int, document["version"]) < 1:
            raise ValueError("its format is unknown")
        if document["version"] > VERSION:
            raise Refusal(
                f"This export has format version {document['version']}, and this Wengert reads up "
                f"to version {VERSION}. Upgrade Wengert."
            )
        return document, _member(archive, _DATA)
