"""Reading files as people save them, and writing files that are never seen half written."""

import codecs
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from kvgate_reports.status import BadInput

T = TypeVar("T")


def read_utf8(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16").encode()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise BadInput(f"{path}: {error}") from None
    return data.removeprefix(codecs.BOM_UTF8)


def decode(data: bytes, shape: type[T], source: object, what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: not {what}: {error}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"{source}: truncated, or not JSON: {error}") from None


def read_json(path: Path, shape: type[T], what: str) -> T:
    return decode(read_utf8(path), shape, path, what)


def json_bytes(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    # Hidden, so that a reader of the folder passes over what a killed writer left.
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def json_files(paths: Iterable[Path]) -> list[Path]:
    """The files given, and the JSON files that are not hidden in the folders given."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        found += sorted(
            file
            for file in path.rglob("*.[jJ][sS][oO][nN]")
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
    return found
