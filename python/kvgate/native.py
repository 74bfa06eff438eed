"""The functions of include/kvgate/worker.h."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from kvgate import paths


@cache
def harness() -> ctypes.CDLL:
    return ctypes.CDLL(str(paths.prefix() / "lib" / "libkvgate.so"))


@contextmanager
def compiling() -> Iterator[None]:
    """Time spent in this block counts as compiling, so it is not taken for a hang."""
    harness().kvgate_compiling(1)
    try:
        yield
    finally:
        harness().kvgate_compiling(0)
