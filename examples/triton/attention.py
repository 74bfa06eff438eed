"""Paged attention in Triton: one program per query token and head, with an online softmax."""

import torch
import triton
import triton.language as tl

import kvgate


@triton.jit(
    do_not_specialize=["tokens", "heads", "kv_heads", "page_size", "table_width"],
    do_not_specialize_on_alignment=["page_table", "lengths", "lse"],
)
def attend(
    q: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    page_table: tl.tensor,
    lengths: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    scale: float,
    tokens: int,
    heads: int,
    kv_heads: int,
    page_size: int,
    table_width: int,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    request, token, head = row // heads // tokens, row // heads % tokens, row % heads
    visible = tl.load(lengths + request) - tokens + token + 1
    dims = tl.arange(0, DIM)
    query = tl.load(q + row * DIM + dims).to(tl.float32)

    top, total, sums = float("-inf"), 0.0, tl.zeros([DIM], tl.float32)
    for first in range(0, visible, TILE):
        # Mask the loads, not only the scores: past the length lie NaN and wild page ids.
        keys = first + tl.arange(0, TILE)
        seen = keys < visible
        pages = tl.load(page_table + request * table_width + keys // page_size, seen, other=0)
        slots = pages.to(tl.int64) * page_size + keys % page_size
        offsets = (slots * kv_heads + head // (heads // kv_heads))[:, None] * DIM + dims
        k = tl.load(k_cache + offsets, seen[:, None], other=0.0).to(tl.float32)
        v = tl.load(v_cache + offsets, seen[:, None], other=0.0).to(tl.float32)

        # Rescale what has been summed so far to the new maximum.
        scores = tl.where(seen, scale * tl.sum(k * query, axis=1), float("-inf"))
        new_top = tl.maximum(top, tl.max(scores))
        weights, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
        total = total * shrink + tl.sum(weights)
        sums = sums * shrink + tl.sum(weights[:, None] * v, axis=0)
        top = new_top

    tl.store(out + row * DIM + dims, tl.where(total > 0, sums / total, 0.0))
    tl.store(lse + row, top + tl.log(total))


def query(q: kvgate.Tensor) -> None:
    kvgate.require(q.shape[-1] in (64, 128, 256), "the head dim must be 64, 128 or 256")


@kvgate.kernel(
    "paged_attention",
    features="lse graph fp16 multi_token",
    declaration={"arithmetic": "fp32", "determinism": "batch_invariant"},
    compiles_on="dim kv",
    query=query,
)
def attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    scale: float,
) -> None:
    batch, tokens, heads, dim = q.shape
    _, page_size, kv_heads, _ = k_cache.shape
    tensors = q, k_cache, v_cache, page_table, lengths, out, lse
    sizes = tokens, heads, kv_heads, page_size, page_table.shape[1]
    attend[(batch * tokens * heads,)](*tensors, scale, *sizes, DIM=dim, TILE=64)
