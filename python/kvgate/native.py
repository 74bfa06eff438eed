"""The functions of include/kvgate/worker.h."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from kvgate import paths


def _cxx_versions(library: Path) -> set[bytes]:
    return set(re.findall(rb"GLIBCXX_3\.4\.\d+", library.read_bytes()))


@cache
def harness() -> ctypes.CDLL:
    library = paths.prefix() / "lib" / "libkvgate.so"
    # A process has one C++ runtime, and a conda environment's packages need their own, newer one.
    runtime = Path(sys.base_prefix, "lib", "libstdc++.so.6")
    if runtime.exists() and _cxx_versions(library) <= _cxx_versions(runtime):
        ctypes.CDLL(str(runtime))
    return ctypes.CDLL(str(library))


@contextmanager
def compiling() -> Iterator[None]:
    """Time spent in this block counts as compiling, so it is not taken for a hang."""
    harness().kvgate_compiling(1)
    try:
        yield
    finally:
        harness().kvgate_compiling(0)
