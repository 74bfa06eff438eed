"""The attention operators in NumPy, written from docs/operators.md.

They round where the call's declaration says that they do, and so also stand in for real kernels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy_caches import packed_format, read_rows, read_ue8m0, real, scaled, view_as
from operator_calls import DTYPES, Array, Call


@dataclass
class Rows:
    """Some tokens of one request and head, and their keys. A test may spoil any of it."""

    request: int
    head: int
    q: Array  # [tokens, D]
    k: Array  # [keys, D]
    v: Array
    count: Array  # [tokens, keys]: how often each key counts
    scale: float
    distance: Array = field(default_factory=lambda: np.zeros((1, 1)))


def through(array: Array, dtype: type) -> Array:
    return real(array.astype(dtype))


def gather_latents(call: Call, pages: Array, offsets: Array, prefix: str = "") -> Array:
    cache, kind = call.tensors[f"{prefix}kv_cache"], packed_format(call, prefix)
    if not kind:
        return real(cache[pages, offsets]) * call.tensors.get("kv_scale", 1)
    if kind != "584":
        return read_rows(kind, cache[pages, offsets])
    rows = cache[pages[:, None], 576 * offsets[:, None] + np.arange(576)]
    at = 576 * page_size(call, prefix) + 8 * offsets[:, None] + np.arange(7)
    values = scaled(view_as(rows[:, :448], "e4m3"), read_ue8m0(cache[pages[:, None], at]))
    return np.hstack([values, view_as(rows[:, 448:], "bf16")])


def gather_heads(call: Call, side: str, pages: Array, offsets: Array) -> Array:
    rows, kind = call.tensors[f"{side}_cache"][pages, offsets], packed_format(call)
    values = read_rows(kind, rows) if kind else real(rows)
    return values * call.tensors.get(f"{side}_scale", np.ones(1))[:, None]


def page_size(call: Call, prefix: str = "") -> int:
    size = call.tensors["k_cache" if "k_cache" in call.tensors else f"{prefix}kv_cache"].shape[1]
    return size // 584 if packed_format(call, prefix) == "584" else size


def read_table(call: Call, request: int) -> tuple[Array, Array, int]:
    """The request's K pages, V pages and length."""
    t = call.tensors
    if "csr_table" in call.features:
        pages = t["page_indices"][t["page_indptr"][request] : t["page_indptr"][request + 1]]
        length = (len(pages) - 1) * page_size(call) + t["last_page_len"][request]
        return pages, pages, int(length) if len(pages) else 0
    pages = np.atleast_2d(t["page_table"][request])
    return pages[0], pages[-1], int(t["lengths"][request])


def rows_of(call: Call, name: str, request: int) -> Array:
    if "ragged_q" not in call.features:
        return call.tensors[name][request]
    begin, end = call.tensors["q_indptr"][request : request + 2]
    return call.tensors[name][0, begin:end]


def scaled_q(call: Call, request: int) -> Array:
    q = real(rows_of(call, "q", request))
    scales = call.tensors.get("q_scale", np.ones(1))
    return q * scales.repeat(q.shape[1] // len(scales))[:, None]


def paged_rows(call: Call, request: int) -> Iterator[Rows]:
    t = call.tensors
    k_pages, v_pages, length = read_table(call, request)
    q = scaled_q(call, request)
    keys = np.arange(length)
    page, offset = np.divmod(keys, page_size(call))
    if call.op == "mla_decode":
        k = gather_latents(call, k_pages[page], offset)[:, None]
        v = k[..., : t["out"].shape[3]]
    else:
        k = gather_heads(call, "k", k_pages[page], offset)
        v = gather_heads(call, "v", v_pages[page], offset)
    tokens = len(q)
    position = np.arange(length - tokens, length)[:, None]
    seen = keys <= position
    if "tree_mask" in call.features and (new := min(tokens, length)):
        seen[:, -new:] = t["tree_mask"][request, :tokens, tokens - new : tokens]
    seen &= (position >= 0) & (keys > position - call.scalars.get("window", 2**40))
    seen &= keys >= position - position % call.scalars.get("chunk", 2**40)
    first = t["q_indptr"][request] if "q_indptr" in t else request * tokens
    for head in range(q.shape[1]):
        kv = head * k.shape[1] // q.shape[1]
        scale, count = call.scalars["scale"], 1 * seen
        if "selected_pages" in t:
            count *= (t["selected_pages"][kv, first : first + tokens, :, None] == page).any(axis=1)
        yield Rows(request, head, q[:, head], k[:, kv], v[:, kv], count, scale, position - keys)


def sparse_rows(call: Call, request: int) -> Iterator[Rows]:
    t = call.tensors
    rows, counts = [], []
    for prefix in ["", "extra_"] if "extra_pool" in call.features else [""]:
        lists = t[f"{prefix}indices"][request]
        if "index_counts" in call.features:
            lists = lists[:, : t[f"{prefix}index_counts"][request]]
        slots = np.unique(lists[lists >= 0])
        rows.append(gather_latents(call, *np.divmod(slots, page_size(call, prefix)), prefix))
        counts.append((lists[:, :, None] == slots).sum(axis=1))
    q, k = scaled_q(call, request), np.vstack(rows)
    v = k[:, : t["out"].shape[3]]
    for head in range(q.shape[1]):
        yield Rows(request, head, q[:, head], k, v, np.hstack(counts), call.scalars["scale"])


def block_rows(call: Call, request: int) -> Iterator[Rows]:
    t = call.tensors
    q, k, v = (real(t[name][request]) for name in "qkv")
    keys = np.arange(len(k))

    def listed(kind: str, head: int, token: int) -> Array:
        if f"{kind}_block_cnt" not in t:
            return keys < 0
        counts, blocks = t[f"{kind}_block_cnt"], t[f"{kind}_block_idx"]
        at = (request % len(counts), head % counts.shape[1], token // call.scalars["q_block"])
        return np.isin(keys // call.scalars["kv_block"], blocks[at][: counts[at]])

    for head in range(q.shape[1]):
        seen = [
            listed("full", head, i) | (listed("mask", head, i) & (keys <= len(k) - len(q) + i))
            for i in range(len(q))
        ]
        kv = head * k.shape[1] // q.shape[1]
        count = 1 * np.array(seen)
        yield Rows(request, head, q[:, head], k[:, kv], v[:, kv], count, call.scalars["scale"])


def softmax(scores: Array) -> tuple[Array, Array]:
    """The exponentials under each row's maximum, and that maximum; 0 for an empty row."""
    peak = scores.max(axis=-1, keepdims=True, initial=-np.inf)
    peak = np.where(np.isinf(peak), 0, peak)
    return np.exp(scores - peak), peak[..., 0]


def merge(outs: Array, lses: Array) -> tuple[Array, Array]:
    """Over the first axis."""
    weights, peak = softmax(np.moveaxis(lses, 0, -1))
    total = weights.sum(axis=-1)
    outs = np.where(np.isinf(lses)[..., None], 0, outs)
    out = np.einsum("...s,s...d->...d", weights, outs) / np.where(total, total, 1)[..., None]
    return out, peak + np.log(total)


def split_keys(keys: int, splits: int, tile: str | None) -> list[Array]:
    every = np.arange(keys)
    if not int(tile or 0):
        return np.array_split(every, splits)
    return [every[every // int(tile) % splits == split] for split in range(splits)]


def attend(call: Call, rows: Rows) -> tuple[Array, Array]:
    declared = call.declared
    half = call.tensors["out"].dtype.type
    read = rows.count.any(axis=0)[:, None]
    q, k, v = rows.q * rows.scale, np.where(read, rows.k, 0), np.where(read, rows.v, 0)
    if declared.get("q_scaling") == "rounded":
        q = through(q, half)
    if declared.get("q_scaling") == "int8":
        for block in np.split(q, range(32, q.shape[1], 32), axis=1):
            step = abs(block).max(axis=1, keepdims=True) / (127 * rows.scale)
            block[:] = (
                np.nan_to_num(np.round(block / (step * rows.scale)))
                * through(step, np.float16)
                * rows.scale
            )
    if declared.get("dequantise") == "rounded":
        k, v = through(k, half), through(v, half)
    scores = through(q @ k.T, np.float32)
    if cap := call.scalars.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    if "alibi_slopes" in call.tensors:
        scores = scores - call.tensors["alibi_slopes"][rows.head] * rows.distance
    scores = scores + np.log(rows.count)

    prescale = int(declared.get("prescale", 1))
    outs, lses = [], []
    for part in split_keys(len(k), call.scalars.get("splits") or 1, declared.get("split_tile")):
        p, peak = softmax(scores[:, part])
        cast = through(p * prescale, DTYPES.get(declared.get("probabilities"), half)) / prescale
        total = (cast if declared.get("normaliser") == "rounded" else p).sum(axis=1)
        out = cast @ v[part] / total[:, None]
        outs.append(through(out, half if declared.get("partials") == "output" else np.float32))
        lses.append(peak + np.log(total))
    out, lse = merge(np.array(outs), np.array(lses))
    if "sinks" not in call.tensors:
        return out, lse
    sink = np.full_like(lse, call.tensors["sinks"][rows.head])
    out, with_sink = merge(np.array([out, 0 * out]), np.array([lse, sink]))
    return out, lse if declared.get("lse_sink") == "excluded" else with_sink


def as_declared(call: Call, lse: Array) -> Array:
    unit = np.log(2) if call.declared.get("lse_base") == "2" else 1
    return np.where(np.isinf(lse), float(call.declared.get("lse_empty", "-inf")), lse / unit)


def attention(call: Call, spoil: Callable[[Rows], object] = lambda rows: None) -> None:
    read = {"sparse_mla_decode": sparse_rows, "block_sparse_attention": block_rows}
    ragged = "ragged_q" in call.features
    for request in range(len(call.tensors["q_indptr"]) - 1 if ragged else len(call.tensors["q"])):
        for rows in read.get(call.op, paged_rows)(call, request):
            spoil(rows)
            out, lse = attend(call, rows)
            rows_of(call, "out", request)[:, rows.head] = out
            rows_of(call, "lse", request)[:, rows.head] = as_declared(call, lse)


def merge_states(call: Call) -> None:
    lses = real(call.tensors["partial_lse"]) * (np.log(2) if call.scalars["lse_base"] == "2" else 1)
    out, lse = merge(real(call.tensors["partial_out"]), np.where(np.isinf(lses), -np.inf, lses))
    call.tensors["out"][:] = out
    call.tensors["lse"][:] = as_declared(call, lse)
