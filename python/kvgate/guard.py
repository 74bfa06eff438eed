"""The guarding allocator: PyTorch's CUDA tensors are poisoned and end at unmapped memory."""

import ctypes
from contextlib import nullcontext

from kvgate import abi, paths

_library: ctypes.CDLL | None = None


class Unavailable(Exception):
    pass


def install(*, canaries: bool = False) -> None:
    """Must come before PyTorch starts CUDA. With `canaries`, nothing faults and reads go unseen."""
    global _library
    path = paths.prefix() / "lib" / "libkvgate_allocator.so"
    if not path.is_file():
        raise Unavailable("this kvgate was built without CUDA")
    try:
        import torch
    except ImportError as error:
        raise Unavailable(f"PyTorch cannot be imported: {error}") from error
    if torch.cuda.is_initialized():
        raise Unavailable("PyTorch has already started CUDA")
    if not torch.cuda.is_available():
        raise Unavailable("PyTorch finds no CUDA GPU")

    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        str(path), "kvgate_guard_allocate", "kvgate_guard_free"
    )
    torch.cuda.memory.change_current_allocator(allocator)
    # Under a pluggable allocator PyTorch refuses to make a pool. Here no tensor needs one, since
    # each has a mapping of its own.
    torch.cuda.MemPool = lambda *_arguments, **_options: None
    torch.cuda.use_mem_pool = lambda *_arguments, **_options: nullcontext()
    _library = ctypes.CDLL(str(path))
    _library.kvgate_guard_settle.restype = ctypes.c_char_p
    if canaries:
        _library.kvgate_guard_use_canaries()


def installed() -> bool:
    return _library is not None


def allocate_from(host: abi.Host, logical_device: int) -> None:
    if _library is not None:
        _library.kvgate_guard_use_host(ctypes.byref(host), logical_device)


def settle() -> str:
    """Waits for the device and unmaps freed tensors. Says what went wrong, if anything did."""
    return "" if _library is None else str(_library.kvgate_guard_settle().decode())
