"""Saves the arguments of one kernel call, from inside an engine, for `kvgate replay`."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from kvgate import abi, paths
from kvgate.arrays.numpy_arrays import dtype_of

Arrays = dict[str, NDArray[Any]]

_SCALES = ("q_scale", "k_scale", "v_scale", "kv_scale")


def dump(
    path: str | os.PathLike[str], operator: str, *, compact: bool = True, **arguments: Any
) -> None:
    """Writes `arguments`, named as in docs/operators.md, to a safetensors file.

    Tensors are PyTorch's or NumPy's, on any device. Anything else is the value of an axis, such as
    `scale=0.088` or `window=128`, and None is left out. `compact` keeps only the pages that the
    page table names, and renumbers them. Page ids and lengths that are out of range stay so.
    """
    tensors: dict[str, Any] = {}
    metadata = {"operator": operator}
    for name, value in arguments.items():
        if value is None:
            continue
        if name in _SCALES:
            tensors[name] = _as_array(value).astype(np.float32).reshape(-1)
        elif getattr(value, "ndim", 0) > 0:
            tensors[name] = value
        else:
            metadata[name] = str(value.item() if hasattr(value, "item") else value)
    if "k_cache" in tensors and _has_heads_outside(tensors["k_cache"]):
        metadata.setdefault("cache", "hnd")

    # Only the pages that are kept leave the device.
    pools = {name: tensors.pop(name) for name in list(tensors) if name.endswith("_cache")}
    arrays = {name: _as_array(tensor) for name, tensor in tensors.items()}
    kept: dict[str, list[int] | None] = {}
    for name, pool in pools.items():
        prefix = "extra_" if name.startswith("extra_") else ""
        if prefix not in kept:
            kept[prefix] = _renumber_pages(arrays, pool, prefix) if compact else None
        arrays[name] = _as_array(pool, kept[prefix])
    _reshape(arrays, operator)
    _write(Path(path), arrays, metadata)


def _as_array(value: Any, rows: list[int] | None = None) -> NDArray[Any]:
    if not hasattr(value, "detach"):
        return np.asarray(value) if rows is None else np.asarray(value)[rows]
    torch = __import__("torch")
    name = str(value.dtype).removeprefix("torch.")
    # NumPy lacks BF16 and FP8, and PyTorch cannot index FP8 everywhere: move their bits.
    bits = {1: torch.uint8, 2: torch.int16}.get(value.element_size(), value.dtype)
    tensor = value.detach().view(bits)
    array: NDArray[Any] = (tensor if rows is None else tensor[rows]).cpu().numpy()
    return array.view(dtype_of(name))


def _has_heads_outside(pool: Any) -> bool:
    strides = pool.stride() if hasattr(pool, "stride") else pool.strides
    return len(strides) == 4 and min(pool.shape[1:3]) > 1 and strides[1] < strides[2]


@cache
def _token_bytes() -> int:
    """In the latent format whose pages have no token axis, since their scales follow their rows."""
    formats = json.loads(subprocess.check_output([paths.command(), "list", "formats", "--json"]))
    (planes,) = (
        one["planes"]
        for one in formats
        if "latent" in one["caches"] and any(p["place"] == "page_end" for p in one["planes"])
    )
    return sum(plane["count"] * plane["bits"] for plane in planes) // 8


def _renumber_pages(arrays: Arrays, pool: Any, prefix: str) -> list[int] | None:
    """Gives the pages to keep, or None for all of them."""
    if "indices" in arrays:
        name, unit = f"{prefix}indices", pool.shape[1] // (_token_bytes() if pool.ndim == 2 else 1)
    else:
        name, unit = "page_indices" if "page_indices" in arrays else "page_table", 1
    if name not in arrays:
        return None
    entries = arrays[name].copy()
    valid = (entries >= 0) & (entries < pool.shape[0] * unit)
    pages = np.union1d(entries[valid] // unit, [0])
    entries[valid] = np.searchsorted(pages, entries[valid] // unit) * unit + entries[valid] % unit
    arrays[name] = entries
    return [int(page) for page in pages]


def _reshape(arrays: Arrays, operator: str) -> None:
    """Turns the shapes that engines use into the contract's, which have the same bytes."""
    if "q" in arrays and arrays["q"].ndim == 3:
        arrays["q"] = np.expand_dims(arrays["q"], 0 if "q_indptr" in arrays else 1)
    if operator == "paged_mqa_logits" and {"q", "kv_cache", "weights", "lengths"} <= set(arrays):
        arrays["kv_cache"] = arrays["kv_cache"].reshape(len(arrays["kv_cache"]), -1)
        arrays["weights"] = arrays["weights"].reshape(arrays["q"].shape[:3])
        if arrays["lengths"].ndim == 1:
            behind = np.arange(arrays["q"].shape[1] - 1, -1, -1, dtype=np.int32)
            last = arrays["lengths"][:, None]
            arrays["lengths"] = np.maximum(last - behind, np.minimum(last, 0))
    for name in {"kv_cache", "extra_kv_cache"} & arrays.keys():
        if arrays[name].shape[2:-1] == (1,):
            arrays[name] = arrays[name][:, :, 0]


def _write(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    for name, array in arrays.items():
        if array.dtype.name not in (*abi.DTYPES, "int8", "bool"):
            raise TypeError(f"{name} is {array.dtype.name}; a dump holds {', '.join(abi.DTYPES)}")
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path, metadata)
