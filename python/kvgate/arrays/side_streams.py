"""Tells the harness of the streams that a PyTorch kernel switches to, which `bench` holds back."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from kvgate import abi, native


@dataclass
class _Watch:
    host: abi.Host
    stream: int
    held_back: bool = False


_watches: list[_Watch] = []


@contextmanager
def watching(host: abi.Host, stream: int) -> Iterator[None]:
    """Around a call on this stream."""
    _watches.append(_Watch(host, stream))
    try:
        yield
    finally:
        _watches.pop()


def held_back() -> bool:
    """Whether the harness has delayed a stream of the present call."""
    return any(watch.held_back for watch in _watches)


def _enter(stream: torch.cuda.Stream | None) -> None:
    if stream is None or not _watches or stream.cuda_stream == _watches[-1].stream:
        return
    # A delay must not become part of a graph.
    if not torch.cuda.is_current_stream_capturing():
        watch, handle = _watches[-1], ctypes.c_void_p(stream.cuda_stream)
        if native.harness().kvgate_enter_stream(ctypes.byref(watch.host), handle):
            watch.held_back = True


@cache
def install() -> None:
    """`with torch.cuda.stream(side)` goes through `set_stream`, and `with side` does not."""
    cuda: Any = torch.cuda
    usual_set = cuda.set_stream
    usual_enter: Any = getattr(cuda.Stream, "__enter__", None)  # Since PyTorch 2.7.

    def set_stream(stream: torch.cuda.Stream) -> None:
        _enter(stream)
        usual_set(stream)

    def enter(stream: torch.cuda.Stream) -> Any:
        _enter(stream)
        return usual_enter(stream)

    cuda.set_stream, cuda.Stream.__enter__ = set_stream, enter
