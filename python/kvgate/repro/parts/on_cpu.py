"""Memory on the host."""

import ctypes
import mmap
from typing import Any


def repro_memory(data: bytes, case: Any, library: Any) -> Any:
    """These bytes, flush against a page that faults."""
    page = mmap.PAGESIZE
    room = -(-len(data) // page) * page
    pages = mmap.mmap(-1, room + 2 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for guard in (0, page + room):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + guard), ctypes.c_size_t(page), 0)
    start = page if case["guarded_side"] == "start" else page + room - len(data)
    pages[start : start + len(data)] = data
    return library.frombuffer(memoryview(pages)[start : start + len(data)], dtype=library.uint8)


def repro_wait() -> None:
    pass
