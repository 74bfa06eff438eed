"""PyTorch's scaled_dot_product_attention over gathered pages: the fallback of many engines."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import kvgate

FEATURES = (
    "fp16 multi_token kv_e4m3 kv_e5m2 kv_e4m3_fnuz strided_cache strided_q strided_table "
    "interleaved_table"
)
# cuDNN is left out, because it builds a plan for each new length.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
COMMON: dict[str, Any] = {
    "name": "sdpa",
    "device": "cpu,cuda",
    "version": torch.__version__,
    "declaration": {"dequantise": "rounded", "q_scaling": "rounded"},
}


def gather(
    cache: Tensor, scale: Tensor | None, pages: Tensor, keys: Tensor, like: Tensor
) -> Tensor:
    """[heads, keys, dim], in the type of `like`."""
    page_size = cache.shape[1]
    rows = cache[pages[keys // page_size], keys % page_size].transpose(0, 1)
    return rows if scale is None else (rows.float() * scale.view(-1, 1, 1)).to(like.dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, out: Tensor, scale: float, window: int | None) -> None:
    """One request, whose queries are its last keys. A group's heads become rows of one head."""
    tokens, (kv_heads, keys, _) = len(q), k.shape
    rows = q.unflatten(1, (kv_heads, -1)).transpose(0, 1).flatten(1, 2)
    mask = None
    if tokens > 1:
        mask = torch.ones(tokens, keys, dtype=torch.bool, device=q.device).tril(keys - tokens)
        if window is not None:
            mask = mask.triu(keys - tokens - window + 1)
        mask = mask.repeat_interleave(q.shape[1] // kv_heads, dim=0)
    with sdpa_kernel(BACKENDS):
        result = torch.nn.functional.scaled_dot_product_attention(
            rows[None], k[None], v[None], mask, scale=scale
        )
    out.copy_(result[0].unflatten(1, (tokens, -1)).transpose(0, 1).flatten(1, 2))


def query(q: kvgate.Tensor) -> None:
    kvgate.require(q.shape[0] <= 4096, "this adapter loops over requests, and takes at most 4,096")


@kvgate.kernel(
    "paged_attention", features=f"{FEATURES} head_scales hnd_cache window", query=query, **COMMON
)
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    out: Tensor,
    scale: float,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    window: int | None = None,
) -> None:
    out.zero_()
    for request, length in enumerate(lengths.tolist()):
        tokens = min(q.shape[1], length)  # Earlier ones see no key.
        if tokens == 0:
            continue
        first = 0 if window is None else max(0, length - tokens + 1 - window)
        keys = torch.arange(first, length, device=q.device)
        pages = page_table[request]
        k_pages, v_pages = pages if pages.dim() == 2 else (pages, pages)
        k = gather(k_cache, k_scale, k_pages, keys, q)
        v = gather(v_cache, v_scale, v_pages, keys, q)
        attend(q[request, -tokens:], k, v, out[request, -tokens:], scale, window)


@kvgate.kernel("mla_decode", features=FEATURES, query=query, **COMMON)
def mla_decode(
    q: Tensor,
    kv_cache: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    out: Tensor,
    scale: float,
    kv_scale: Tensor | None = None,
) -> None:
    k_cache = kv_cache.unsqueeze(2)
    v_cache = k_cache[..., : out.shape[-1]]
    paged_attention(q, k_cache, v_cache, page_table, lengths, out, scale, kv_scale, kv_scale)
