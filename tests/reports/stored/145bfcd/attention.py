"""Paged attention in NumPy. It needs no GPU."""

import numpy as np

import kvgate


@kvgate.kernel(
    "paged_attention",
    device="cpu",
    features="lse fp16 multi_token",
    declaration={"arithmetic": "fp32"},
)
def attention(
    q: np.ndarray,
    k_cache: np.ndarray,
    v_cache: np.ndarray,
    page_table: np.ndarray,
    lengths: np.ndarray,
    out: np.ndarray,
    lse: np.ndarray,
    scale: float,
) -> None:
    batch, tokens, heads, dim = q.shape
    _, page_size, kv_heads, _ = k_cache.shape
    for request, token in np.ndindex(batch, tokens):
        keys = np.arange(lengths[request] - tokens + token + 1)
        if len(keys) == 0:
            out[request, token], lse[request, token] = 0, -np.inf
            continue
        slots = page_table[request, keys // page_size], keys % page_size
        k = k_cache[slots].astype(np.float32).transpose(1, 2, 0)  # [kv_heads, dim, keys]
        v = v_cache[slots].astype(np.float32).transpose(1, 0, 2)  # [kv_heads, keys, dim]
        scores = scale * (q[request, token].astype(np.float32).reshape(kv_heads, -1, dim) @ k)
        top = scores.max(axis=-1, keepdims=True)
        weights = np.exp(scores - top)
        total = weights.sum(axis=-1, keepdims=True)
        out[request, token] = (weights @ v / total).reshape(heads, dim)
        lse[request, token] = (top + np.log(total)).reshape(heads)
