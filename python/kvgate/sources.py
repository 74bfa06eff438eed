"""Makes sure that the code which runs is the code on disk, and tells the harness which it is."""

import os
import sys
import sysconfig
import zlib
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path, PurePath
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def _installed_package(file: str) -> str | None:
    """An installed package stands for all of its files, of which PyTorch alone loads thousands."""
    parts = PurePath(file).parts
    for index, part in enumerate(parts[:-1]):
        if part in ("site-packages", "dist-packages"):
            return str(PurePath(*parts[: index + 2]))
    return None


def watch(note: Callable[[bytes], None]) -> None:
    """From now on `note` gets the path of all code that runs, and no stale bytecode does."""

    def note_code(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "exec" or (file := getattr(arguments[0], "co_filename", "<")).startswith("<"):
            return
        package = _installed_package(file)
        if package or not file.startswith(_STANDARD_LIBRARY):
            note(os.fsencode(package or Path(file).absolute()))

    # Cached bytecode is trusted if the source's size and time match, and a reproducible build gives
    # every version one time. So a checksum takes the time's place.
    def path_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        if _installed_package(path) or path.startswith(_STANDARD_LIBRARY):
            return usual_stats(loader, path)
        source = loader.get_data(path)
        return {"mtime": zlib.crc32(source), "size": len(source)}

    usual_stats = SourceFileLoader.path_stats
    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign,assignment]
    sys.addaudithook(note_code)
