"""Paged decode with vLLM's signature, and no word of kvgate.

kvgate check --kernel examples/plain/decode.py:decode
"""

import torch


def decode(
    query: torch.Tensor,  # [requests, heads, dim]
    kv_cache: torch.Tensor,  # [2, blocks, block size, KV heads, dim]
    block_table: torch.Tensor,
    seq_lens: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    _, _, block_size, kv_heads, dim = kv_cache.shape
    out = torch.empty_like(query)
    for request, length in enumerate(seq_lens.tolist()):
        keys = torch.arange(length, device=query.device)
        k, v = kv_cache[:, block_table[request, keys // block_size], keys % block_size].float()
        q = query[request].float().view(kv_heads, -1, dim)
        weights = torch.softmax(scale * torch.einsum("hgd,jhd->hgj", q, k), dim=-1)
        out[request] = torch.einsum("hgj,jhd->hgd", weights, v).flatten(0, 1)
    return out
