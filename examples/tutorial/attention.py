"""Paged attention for one new token a request, with a bug. docs/tutorial.md finds and fixes it."""

import numpy as np

import kvgate


@kvgate.kernel("paged_attention", device="cpu")
def attention(
    q: np.ndarray,  # [batch, 1, heads, dim]
    k_cache: np.ndarray,  # [pages, page size, KV heads, dim]
    v_cache: np.ndarray,
    page_table: np.ndarray,  # [batch, most pages]
    lengths: np.ndarray,  # [batch]
    out: np.ndarray,
    scale: float,
) -> None:
    _, page_size, kv_heads, dim = k_cache.shape
    for request, length in enumerate(lengths):
        pages = page_table[request, : -(-length // page_size)]
        k = k_cache[pages].astype("f4").reshape(-1, kv_heads, dim).transpose(1, 2, 0)
        v = v_cache[pages].astype("f4").reshape(-1, kv_heads, dim).transpose(1, 0, 2)
        live = np.arange(len(pages) * page_size) < length
        scores = scale * q[request, 0].astype("f4").reshape(kv_heads, -1, dim) @ k
        scores = np.where(live, scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights /= weights.sum(-1, keepdims=True)
        out[request, 0] = (weights @ v).reshape(-1, dim)
