"""Reading files as people save them, and writing files that are never seen half written."""

import codecs
import os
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
    try:
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        path = Path(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        # Hidden, so that a reader of the folder passes over what a killed writer left.
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    named = path.parent in (Path("/dev"), Path("/dev/fd"))  # As /dev/stdout, which may be a file.
    return path.exists() and (named or not (path.is_file() or path.is_dir()))


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuses outputs that cannot be written, or that are each other or something to be read."""
    sources = [path for path in inputs if path]
    folders = [Path(os.path.realpath(path)) for path in sources if path.is_dir()]
    taken = {_identity(path): f"the input {path}" for path in json_files(sources)}
    for path in outputs:
        if path is None or _is_stream(path):
            continue
        real = Path(os.path.realpath(path))
        if other := taken.get(_identity(path)):
            raise BadInput(f"the output {path} would replace {other}; name another")
        taken[_identity(path)] = f"the output {path}"
        for folder in folders:
            if real.is_relative_to(folder) and _is_read(real.relative_to(folder)):
                raise BadInput(f"the output {path} would be read as an input from {folder}")
        parent = next(folder for folder in real.parents if os.path.lexists(folder))
        if real.is_dir():
            raise BadInput(f"cannot write {path}: it is a folder")
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise BadInput(f"cannot write {path}: {parent} is not a folder that may be written")


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _is_read(relative: Path) -> bool:
    hidden = any(part.startswith(".") for part in relative.parts)
    return relative.suffix.lower() == ".json" and not hidden


def json_files(paths: Iterable[Path]) -> list[Path]:
    """The files given, and the JSON files that are not hidden in the folders given."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        files = path.rglob("*.[jJ][sS][oO][nN]")
        found += sorted(file for file in files if _is_read(file.relative_to(path)))
    return found
