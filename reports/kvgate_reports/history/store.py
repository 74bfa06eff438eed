"""The history folder: results files named by their content, and acknowledgements."""

import hashlib
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec

from kvgate_reports import results
from kvgate_reports.files import json_bytes, json_files, read_json, read_utf8, write_atomically
from kvgate_reports.status import BadInput
from kvgate_reports.text import file_name

_ACKNOWLEDGED = "acknowledged"


class Acknowledgement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The events that began on `night` are accepted, for the cases that match."""

    night: date
    reason: str
    cases: str = "*"
    kernel: str = "*"
    device: str = "*"
    link: str = ""
    kinds: tuple[Literal["slower", "lost", "failure", "missing"], ...] = ("slower", "lost")


def add(history: Path, source: Path) -> tuple[Path, bool]:
    """Where the file now is, and whether it is new. Writers need no lock: none shares a name."""
    data = read_utf8(source)
    run = results.parse(data, source)
    kernels = " ".join(kernel.name for kernel in run.subjects)
    folder = history / file_name(run.environment.model) / file_name(f"{kernels} {run.job}")
    shard = f"{run.shard.index}of{run.shard.count}"
    path = folder / f"{run.started:%Y-%m-%dT%H%M%S}-{shard}-{_digest(data)}.json"
    if path.is_file() and path.read_bytes() == data:
        return path, False
    write_atomically(path, data)
    return path, True


def acknowledge(history: Path, entry: Acknowledgement) -> Path:
    data = json_bytes(entry)
    path = history / _ACKNOWLEDGED / f"{entry.night}-{_digest(data)}.json"
    write_atomically(path, data)
    return path


def read_list(path: Path) -> list[Acknowledgement]:
    return read_json(path, list[Acknowledgement], "a list of acknowledgements")


def add_to_list(path: Path, entry: Acknowledgement) -> None:
    entries = read_list(path) if path.exists() else []
    if entry not in entries:
        write_atomically(path, json_bytes([*entries, entry]))


def is_acknowledgement(path: Path) -> bool:
    return path.parent.name == _ACKNOWLEDGED


def read(history: Path, skipped: list[str]) -> Iterator[results.Results | Acknowledgement]:
    """Everything in the folder, one file at a time. Files that cannot be read go to `skipped`."""
    if not history.is_dir():
        raise BadInput(f"{history}: no such folder")
    for path in json_files([history]):
        try:
            if is_acknowledgement(path):
                yield read_json(path, Acknowledgement, "an acknowledgement")
            else:
                yield results.load(path)
        except BadInput as error:
            skipped.append(str(error))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
