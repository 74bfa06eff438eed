"""llama.cpp's ggml on the processor: ggml_flash_attn_ext over gathered pages, and its quantiser."""

import ctypes
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kvgate

Array = NDArray[Any]
# The values of enum ggml_type.
F32, F16, Q4_0, Q8_0, BF16 = 0, 1, 2, 8, 30
LAYOUTS = "fp16 kv_q8_0 kv_q4_0 narrow_v hnd_cache packed_kv outer_heads kv_strides strided_cache"


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "init": (c_void_p, InitParams),
    "free": (None, c_void_p),
    "version": (ctypes.c_char_p,),
    "new_tensor_3d": (c_void_p, c_void_p, c_int, c_int64, c_int64, c_int64),
    "get_data": (c_void_p, c_void_p),
    "flash_attn_ext": (c_void_p, *[c_void_p] * 5, *[c_float] * 3),
    "flash_attn_ext_add_sinks": (None, c_void_p, c_void_p),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "graph_compute_with_ctx": (c_int, c_void_p, c_void_p, c_int),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
}


def load_library() -> ctypes.CDLL:
    """That of the llama.cpp whose programs are on PATH."""
    program = shutil.which("llama-cli")
    if program is None:
        raise ImportError("llama-cli is not on PATH")
    folder = Path(program).resolve().parents[1] / "lib"
    library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
    library.ggml_cpu_init()
    return library


ggml = load_library()
COMMON: dict[str, Any] = {"name": "ggml", "device": "cpu", "version": ggml.ggml_version().decode()}


def cache_type(call: kvgate.Call) -> int:
    types = {"kv_q8_0": Q8_0, "kv_q4_0": Q4_0, "fp16": F16}
    return next((code for feature, code in types.items() if feature in call.features), BF16)


@contextmanager
def context(size: int) -> Iterator[int]:
    handle = ggml.ggml_init(InitParams(size, None, False))
    try:
        yield handle
    finally:
        ggml.ggml_free(handle)


def new_tensor(handle: int, kind: int, array: Array, row_values: int | None = None) -> int:
    """A copy of an array of three axes, whose last may hold blocks of `row_values` values."""
    array = np.ascontiguousarray(array)
    outer, rows, width = array.shape
    tensor: int = ggml.ggml_new_tensor_3d(handle, kind, row_values or width, rows, outer)
    ctypes.memmove(ggml.ggml_get_data(tensor), array.ctypes.data, array.nbytes)
    return tensor


def first_keys(positions: Array, window: int, chunk: int) -> Array:
    if chunk:
        return np.asarray(positions - positions % chunk)
    return np.maximum(positions + 1 - window, 0) if window else np.zeros_like(positions)


@kvgate.kernel(
    "paged_attention",
    features=f"{LAYOUTS} multi_token window chunk softcap sinks strided_q strided_table",
    **COMMON,
)
class Attention:
    def setup(self, threads: str = "2") -> None:
        self.threads = int(threads)

    def query(self, call: kvgate.Call, q: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(
            q.shape[0] <= 4096, "this adapter loops over requests, and takes at most 4,096"
        )
        # Against blocks of integers, it quantises q to q8_0.
        blocks = cache_type(call) in (Q8_0, Q4_0)
        return kvgate.Needs(declaration={"q_scaling": "int8"} if blocks else {})

    def run(
        self,
        call: kvgate.Call,
        q: Array,
        k_cache: Array,
        v_cache: Array,
        page_table: Array,
        lengths: Array,
        out: Array,
        scale: float,
        window: int = 0,
        chunk: int = 0,
        softcap: float = 0.0,
        sinks: Array | None = None,
    ) -> None:
        out[...] = 0
        for request, length in enumerate(lengths):
            tokens = min(q.shape[1], length)  # Earlier ones see no key.
            if tokens == 0:
                continue
            positions = np.arange(length - tokens, length)[:, None]
            first = first_keys(positions, window, chunk)
            keys = np.arange(first.min(), length)
            mask = np.where((keys >= first) & (keys <= positions), 0, -np.inf).astype(np.float16)
            page, offset = np.divmod(keys, k_cache.shape[1])
            k, v = (cache[page_table[request, page], offset] for cache in (k_cache, v_cache))
            queries = q[request, -tokens:].astype(np.float32)
            result = np.empty((tokens, *out.shape[2:]), np.float32)
            spare = (16 << 20) + 4 * self.threads * result.nbytes
            with context(spare + sum(x.nbytes for x in (queries, k, v, mask))) as handle:
                node = ggml.ggml_flash_attn_ext(
                    handle,
                    new_tensor(handle, F32, queries.swapaxes(0, 1)),
                    new_tensor(handle, cache_type(call), k.swapaxes(0, 1), q.shape[3]),
                    new_tensor(handle, cache_type(call), v.swapaxes(0, 1), out.shape[3]),
                    new_tensor(handle, F16, mask[None]),
                    scale,
                    0.0,
                    softcap,
                )
                if sinks is not None:
                    ggml.ggml_flash_attn_ext_add_sinks(
                        node, new_tensor(handle, F32, sinks[None, None])
                    )
                self.compute(handle, node, result)
            out[request, -tokens:] = result

    def compute(self, handle: int, node: int, result: Array) -> None:
        graph = ggml.ggml_new_graph(handle)
        ggml.ggml_build_forward_expand(graph, node)
        if status := ggml.ggml_graph_compute_with_ctx(handle, graph, self.threads):
            raise RuntimeError(f"ggml_graph_compute_with_ctx returned {status}")
        ctypes.memmove(result.ctypes.data, ggml.ggml_get_data(node), result.nbytes)


@kvgate.kernel("kv_append", features=f"{LAYOUTS} strided_new", **COMMON)
def append(
    call: kvgate.Call, k: Array, v: Array, slots: Array, k_cache: Array, v_cache: Array
) -> None:
    kept = slots >= 0
    page, offset = np.divmod(slots[kept], k_cache.shape[1])
    for tokens, cache in (k, k_cache), (v, v_cache):
        values = np.ascontiguousarray(tokens[kept], np.float32)
        count, heads, dim = values.shape
        rows = np.empty((count, heads, cache.shape[3]), cache.dtype)
        ggml.ggml_quantize_chunk(
            cache_type(call), values.ctypes.data, rows.ctypes.data, 0, count * heads, dim, None
        )
        cache[page, offset] = rows
