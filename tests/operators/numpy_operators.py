"""Every operator in NumPy, written from docs/operators.md."""

from collections.abc import Callable

import ml_dtypes
import numpy as np
from numpy_attention import attention, merge_states, page_size, real, view_as
from operator_calls import DTYPES, Array, Call


def indexer_bytes(call: Call, offsets: Array, dim: int) -> tuple[Array, Array]:
    """Where in its page each token's values are, and its scale."""
    size = call.tensors["kv_cache"].shape[1] // (dim + 4)
    values = np.arange(size * dim).reshape(size, dim)
    if "preshuffled" in call.features:
        tiles = values.reshape(size // 16, dim // 16, 16, 16)
        values = tiles.transpose(0, 2, 1, 3).reshape(size, dim)
    return values[offsets], size * dim + 4 * offsets[:, None] + np.arange(4)


def indexer_format(call: Call) -> str:
    return "e4m3_fnuz" if "kv_e4m3_fnuz" in call.features else "e4m3"


def paged_mqa_logits(call: Call, floor: float = 0, scale_power: int = 1) -> None:
    t = call.tensors
    batch, tokens, _, dim = t["q"].shape
    for request, token in np.ndindex(batch, tokens):
        length = t["lengths"][request, token]
        page, offset = np.divmod(np.arange(length), t["kv_cache"].shape[1] // (dim + 4))
        pages = t["page_table"][request, page][:, None]
        values, scales = (t["kv_cache"][pages, at] for at in indexer_bytes(call, offset, dim))
        dots = view_as(values, indexer_format(call)) @ real(t["q"][request, token]).T
        sums = np.maximum(dots, floor) @ real(t["weights"][request, token])
        row = t["logits"][request * tokens + token]
        row[:length] = sums * view_as(scales, "fp32")[:, 0] ** scale_power
        if call.declared.get("logits_tail") == "-inf":
            row[length:] = -np.inf


def topk(call: Call) -> None:
    t = call.tensors
    rows, k = t["indices"].shape
    t["indices"][:] = -1
    for row in range(rows):
        # NumPy sorts NaN last.
        chosen = np.argsort(-t["logits"][row, : max(t["lengths"][row], 0)])[:k]
        if "page_lookup" in call.features:
            size = call.scalars["page_size"]
            pages = t["page_table"][row * len(t["page_table"]) // rows]
            chosen = pages[chosen // size] * size + chosen % size
        t["indices"][row, : len(chosen)] = chosen


def quantise(values: Array, scales: Array, dtype: type) -> Array:
    top = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values.astype(np.float32) * (1 / scales), -top, top).astype(dtype)


def quantise_groups(call: Call, values: Array, group: int) -> tuple[Array, Array]:
    """The bytes of the values, and the scales."""
    dtype = DTYPES[indexer_format(call)]
    groups = values.astype(np.float32).reshape(len(values), values.shape[1] // group, group)
    scales = np.maximum(abs(groups).max(axis=2), 1e-4) / float(ml_dtypes.finfo(dtype).max)
    if {"pow2_scales", "kv_584"} & set(call.features):
        scales = np.exp2(np.ceil(np.log2(real(scales)))).astype(np.float32)
    return quantise(groups, scales[..., None], dtype).reshape(values.shape).view(np.uint8), scales


def append_packed(call: Call, new: Array, slots: Array) -> None:
    cache = call.tensors["kv_cache"]
    if "indexer_cache" in call.features:
        dim = new.shape[1]
        page, offset = np.divmod(slots, cache.shape[1] // (dim + 4))
        for at, part in zip(
            indexer_bytes(call, offset, dim), quantise_groups(call, new, dim), strict=True
        ):
            cache[page[:, None], at] = part.view(np.uint8)
        return
    page, offset = np.divmod(slots, page_size(call))
    rope = np.ascontiguousarray(new[:, -64:]).view(np.uint8)
    values, scales = quantise_groups(call, new[:, :-64], 128 if "kv_656" in call.features else 64)
    if "kv_656" in call.features:
        cache[page, offset] = np.hstack([values, scales.view(np.uint8), rope])
        return
    page, offset = page[:, None], offset[:, None]
    cache[page, 576 * offset + np.arange(576)] = np.hstack([values, rope])
    cache[page, 576 * page_size(call) + 8 * offset + np.arange(7)] = np.log2(scales) + 127


def kv_append(call: Call) -> None:
    t = call.tensors
    kept = t["slots"] >= 0
    for name in {"k", "v", "kv"} & t.keys():
        new, cache = t[name][kept], t[f"{name}_cache"]
        if cache.dtype == np.uint8:
            append_packed(call, new, t["slots"][kept])
            continue
        if f"{name}_scale" in t:
            new = quantise(new, t[f"{name}_scale"][:, None], cache.dtype.type)
        cache[np.divmod(t["slots"][kept], cache.shape[1])] = new


OPERATORS: dict[str, Callable[[Call], None]] = {
    "paged_attention": attention,
    "mla_decode": attention,
    "sparse_mla_decode": attention,
    "block_sparse_attention": attention,
    "merge_states": merge_states,
    "paged_mqa_logits": paged_mqa_logits,
    "topk": topk,
    "kv_append": kv_append,
}


def run(call: Call) -> Call:
    OPERATORS[call.op](call)
    return call
