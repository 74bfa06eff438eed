"""PyTorch tensors, which Triton also takes, on the harness's stream."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from kvgate import abi, guard, native
from kvgate.arrays import dlpack, side_streams
from kvgate.call import Call, Tensor

CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9


class TorchOnCpu:
    kind: type = torch.Tensor

    def ordinal(self, tensor: Tensor) -> int:
        return 0

    def view(self, tensor: Tensor) -> torch.Tensor:
        integers = torch.from_dlpack(dlpack.capsule(tensor, self.ordinal(tensor)))
        return integers.view(getattr(torch, tensor.dtype))

    def describe(self, array: torch.Tensor) -> Tensor:
        dtype = str(array.dtype).removeprefix("torch.")
        return Tensor(
            tuple(array.shape), array.stride(), dtype, array.device.type, address=array.data_ptr()
        )

    def place(self, tensor: Tensor) -> object:
        return tensor.device_type, self.ordinal(tensor)

    @contextmanager
    def queueing(self, call: Call, host: abi.Host) -> Iterator[None]:
        host.synchronize(host.context, call.stream)
        yield


class TorchOnCuda(TorchOnCpu):
    def __init__(self) -> None:
        torch.cuda.init()
        self._driver = ctypes.CDLL("libcuda.so.1") if torch.cuda.device_count() > 1 else None
        # PyTorch does not know that the harness is capturing. Memory from a pool of its own is
        # never handed out again while a graph may still use it. The guard keeps such memory itself.
        self._graph_pool = None if guard.installed() else torch.cuda.MemPool()
        _watch_triton()
        side_streams.install()

    def ordinal(self, tensor: Tensor) -> int:
        if self._driver is None or tensor.device_type == "cpu":
            return 0
        ordinal = ctypes.c_int()
        failed = self._driver.cuPointerGetAttribute(
            ctypes.byref(ordinal),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            ctypes.c_void_p(tensor.address),
        )
        return int(torch.cuda.current_device()) if failed else ordinal.value

    @contextmanager
    def queueing(self, call: Call, host: abi.Host) -> Iterator[None]:
        stream = torch.cuda.ExternalStream(call.stream, self.ordinal(call.workspace))
        guard.allocate_from(host, call.workspace.device)
        with ExitStack() as stack:
            # Triton and DeepGEMM launch on the current device, which an engine sets for them.
            stack.enter_context(torch.cuda.device(stream.device))
            stack.enter_context(torch.cuda.stream(stream))
            capturing = torch.cuda.is_current_stream_capturing()
            if capturing and self._graph_pool is not None:
                stack.enter_context(torch.cuda.use_mem_pool(self._graph_pool))
            stack.enter_context(side_streams.watching(host, call.stream))
            try:
                yield
            except Exception:
                # If a fault lies behind the exception, the harness must see it to trace it.
                if not capturing:
                    host.synchronize(host.context, call.stream)
                raise


def _watch_triton() -> None:
    """Puts Triton's compiling on the compile clock, unless its hooks are taken."""
    hooks: Any = getattr(getattr(sys.modules.get("triton"), "knobs", None), "runtime", None)
    if hooks is None or hooks.jit_cache_hook or hooks.jit_post_compile_hook:
        return

    def set_clock(compiling: int) -> None:
        native.harness().kvgate_compiling(compiling)

    hooks.jit_cache_hook = lambda **_: set_clock(1)
    hooks.jit_post_compile_hook = lambda **_: set_clock(0)
