"""Every operator in NumPy, written from docs/operators.md."""

import dataclasses
from collections.abc import Callable

import ml_dtypes
import numpy as np
import numpy_caches as caches
from numpy_attention import attention, merge_states, page_size, through
from numpy_caches import real, view_as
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


def fp4_bytes(call: Call, positions: Array, dim: int) -> tuple[Array, Array, Array]:
    """The page of each position, and where in it the values and the scales are."""
    size = call.tensors["kv_cache"].shape[1] // (dim // 2 + dim // 32)
    page, offset = np.divmod(positions[:, None], size)
    return (
        page,
        offset * dim // 2 + np.arange(dim // 2),
        size * dim // 2 + offset * dim // 32 + np.arange(dim // 32),
    )


def fp4_dots(call: Call, request: int, token: int) -> Array:
    t = call.tensors
    page, *parts = fp4_bytes(call, np.arange(t["lengths"][request, token]), 2 * t["q"].shape[3])
    keys = [t["kv_cache"][t["page_table"][request, page], at] for at in parts]
    k, q = (
        caches.scaled(caches.read_e2m1(values), caches.read_ue8m0(scales))
        for values, scales in (keys, (t["q"][request, token], t["q_scale"][request, token]))
    )
    return k @ q.T


def fp8_dots(call: Call, request: int, token: int) -> tuple[Array, Array]:
    t = call.tensors
    dim = t["q"].shape[3]
    page, offset = np.divmod(
        np.arange(t["lengths"][request, token]), t["kv_cache"].shape[1] // (dim + 4)
    )
    pages = t["page_table"][request, page][:, None]
    values, scales = (t["kv_cache"][pages, at] for at in indexer_bytes(call, offset, dim))
    return view_as(values, indexer_format(call)) @ real(t["q"][request, token]).T, view_as(
        scales, "fp32"
    )[:, 0]


def paged_mqa_logits(call: Call, floor: float = 0, scale_power: int = 1) -> None:
    t = call.tensors
    batch, tokens = t["q"].shape[:2]
    for request, token in np.ndindex(batch, tokens):
        length = t["lengths"][request, token]
        fp4 = "kv_mxfp4" in call.features
        dots, scales = (
            (fp4_dots(call, request, token), 1) if fp4 else fp8_dots(call, request, token)
        )
        sums = np.maximum(dots, floor) @ real(t["weights"][request, token])
        row = t["logits"][request * tokens + token]
        row[:length] = sums * scales**scale_power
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


def select_pages(call: Call) -> None:
    t = call.tensors
    batch, tokens, heads, _ = t["q"].shape
    size, lists = page_size(call), t["selected_pages"]
    lists[:] = -1
    for request, token in np.ndindex(batch, tokens):
        page, offset = np.divmod(np.arange(t["lengths"][request] - tokens + token + 1), size)
        keys = t["kv_cache"][t["page_table"][request, page], offset]
        scores = np.full((-(-len(page) // size), heads), -np.inf)
        np.maximum.at(scores, page, keys.astype("f4") @ t["q"][request, token].astype("f4").T)
        scores[: call.scalars["first_pages"]] = scores[::-1][: call.scalars["last_pages"]] = np.inf
        chosen = np.argsort(-scores.T)[:, : lists.shape[2]]
        lists[:, request * tokens + token, : chosen.shape[1]] = chosen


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
    if "kv_mxfp4" in call.features:
        page, values_at, scales_at = fp4_bytes(call, slots, new.shape[1])
        values, scales = caches.power_scales(caches.in_groups(real(new), 32), 6 * 2.0**-126, 6)
        cache[page, values_at], cache[page, scales_at] = caches.write_e2m1(values), scales
        return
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
        if (kind := caches.packed_format(call)) not in ("", "656", "584", "mxfp4"):
            new = caches.write_rows(kind, new)
        elif cache.dtype == np.uint8:
            append_packed(call, new, t["slots"][kept])
            continue
        if f"{name}_scale" in t:
            new = quantise(new, t[f"{name}_scale"][:, None], cache.dtype.type)
        cache[np.divmod(t["slots"][kept], cache.shape[1])] = new


def norm_rope_append(call: Call) -> None:
    """Unless it declares FP32, it rounds every step to 16 bits, as eager PyTorch does."""
    t = call.tensors
    half = t["qkv"].dtype.type
    step = np.float32 if call.declared.get("arithmetic") == "fp32" else half
    tokens, heads, dim = t["q_out"].shape
    q, k, v = np.split(
        t["qkv"].reshape(tokens, -1, dim), [heads, heads + t["k_cache"].shape[2]], axis=1
    )
    cos, sin = np.split(real(t["cos_sin"][t["positions"], None]), 2, axis=2)
    pairs = np.arange(2 * cos.shape[2])
    first, second = (
        pairs.reshape(-1, 2).T if "neighbour_pairs" in call.features else pairs.reshape(2, -1)
    )

    def rotated(x: Array, weight: str) -> Array:
        y = real(x)
        if "qk_norm" in call.features:
            y = through(y / np.sqrt((y**2).mean(axis=2, keepdims=True) + call.scalars["eps"]), step)
            y = through(y * (real(t[weight]) + ("unit_offset" in call.features)), step)
        a, b = y[..., first], y[..., second]
        y[..., first] = through(a * cos, step) - through(b * sin, step)
        y[..., second] = through(b * cos, step) + through(a * sin, step)
        return y.astype(step)

    t["q_out"][:] = rotated(q, "q_weight")
    kv_append(dataclasses.replace(call, tensors=t | {"k": rotated(k, "k_weight"), "v": v}))


OPERATORS: dict[str, Callable[[Call], None]] = {
    "paged_attention": attention,
    "mla_decode": attention,
    "sparse_mla_decode": attention,
    "block_sparse_attention": attention,
    "merge_states": merge_states,
    "paged_mqa_logits": paged_mqa_logits,
    "topk": topk,
    "kv_append": kv_append,
    "select_pages": select_pages,
    "norm_rope_append": norm_rope_append,
}


def run(call: Call) -> Call:
    OPERATORS[call.op](call)
    return call
