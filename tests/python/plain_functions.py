"""One attention behind each interface's signature, and some that are narrow or wrong."""

import math

import torch


def attend(q, k, v, scale, window=0):
    """One request's [tokens, heads, dim], and its LSE."""
    group = q.shape[1] // k.shape[1]
    k, v = (x.float().repeat_interleave(group, dim=1) for x in (k, v))
    scores = scale * torch.einsum("thd,jhd->thj", q.float(), k)
    behind = torch.arange(len(k) - len(q), len(k))[:, None, None] - torch.arange(len(k))
    scores[((behind < 0) | (behind >= (window or math.inf))).expand_as(scores)] = -math.inf
    weights = scores.softmax(dim=-1).nan_to_num()
    return torch.einsum("thj,jhd->thd", weights, v).to(q.dtype), scores.logsumexp(dim=-1)


def batch(qs, k_cache, v_cache, tables, lengths, scale, window=0):
    results = []
    for q, pages, length in zip(qs, tables, lengths, strict=True):
        used = pages[: -(-length // k_cache.shape[1])]
        k, v = (cache[used].flatten(0, 1)[:length] for cache in (k_cache, v_cache))
        results.append(attend(q, k, v, scale, window))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def csr(q, k_cache, v_cache, indptr, indices, last, scale):
    tables = indices[: indptr[-1]].split(indptr.diff().tolist())
    lengths = ((indptr.diff() - 1) * k_cache.shape[1] + last).clamp(min=0)
    out, lse = batch(q[:, None], k_cache, v_cache, tables, lengths, scale)
    return out, lse / math.log(2)


def vllm(q, kv_cache, block_table, seq_lens, cu_seqlens_q, scale, window=0):
    assert kv_cache.is_contiguous()
    qs = q.split(cu_seqlens_q.diff().tolist())
    return batch(qs, *kv_cache, block_table, seq_lens, scale, window)[0]


def sglang(q, k_buffer, v_buffer, o, kv_indptr, kv_indices, sm_scale):
    o[:] = csr(q, k_buffer[:, None], v_buffer[:, None], kv_indptr, kv_indices, 1, sm_scale)[0]


def flashinfer(q, paged_kv_cache, indptr, indices, last_page_len, sm_scale, return_lse=False):
    assert paged_kv_cache.is_contiguous() and return_lse
    return csr(q, *paged_kv_cache.unbind(1), indptr, indices, last_page_len, sm_scale)


def flashinfer_bench(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale):
    return csr(q, k_cache, v_cache, kv_indptr, kv_indices, 1, sm_scale)


def flash_attn(q, k_cache, v_cache, cache_seqlens, block_table, softmax_scale, causal=False):
    assert causal
    return batch(q, k_cache, v_cache, block_table, cache_seqlens, softmax_scale)[0].view_as(q)


def flashmla(q, k_cache, block_table, cache_seqlens, head_dim_v, softmax_scale):
    v_cache = k_cache[..., :head_dim_v]
    out, lse = batch(q, k_cache, v_cache, block_table, cache_seqlens, softmax_scale)
    lse = lse.nan_to_num(neginf=math.inf).unflatten(0, q.shape[:2])
    return out.unflatten(0, q.shape[:2]), lse.transpose(1, 2)


def flashinfer_bench_mla(q_nope, q_pe, ckv_cache, kpe_cache, kv_indptr, kv_indices, sm_scale):
    assert ckv_cache.is_contiguous() and q_pe.is_contiguous()
    used = kv_indices[: kv_indptr[-1]]
    q, v = torch.cat([q_nope, q_pe], -1), ckv_cache[used, :, None]
    k = torch.cat([v, kpe_cache[used, :, None]], -1)
    return csr(q, k, v, kv_indptr, torch.arange(len(used)), 1, sm_scale)


def flashinfer_bench_dsa(q_nope, q_pe, ckv_cache, kpe_cache, sparse_indices, sm_scale, output, lse):
    for row, slots in enumerate(sparse_indices):
        used, page = slots[slots >= 0], ckv_cache.shape[1]
        at = used // page, used % page
        q, k = (
            torch.cat([q_nope[row], q_pe[row]], -1),
            torch.cat([ckv_cache[at], kpe_cache[at]], -1),
        )
        output[row], natural = attend(q[None], k[:, None], ckv_cache[at][:, None], sm_scale)
        lse[row] = natural / math.log(2)


class kernelbench(torch.nn.Module):
    def __init__(self, batch, num_heads, num_kv_heads, head_dim, seq_len, page_size):
        super().__init__()
        self.sizes = (batch, num_heads, head_dim), (page_size, num_kv_heads, 2 * head_dim), seq_len

    def forward(self, query, kv_cache, block_table, seq_lens):
        assert kv_cache.is_contiguous()
        assert self.sizes == (query.shape, kv_cache.shape[1:], max(seq_lens))
        scale = query.shape[2] ** -0.5
        return batch(query[:, None], *kv_cache.chunk(2, -1), block_table, seq_lens, scale)[0]


class Tuned:
    def __init__(self, head_dim, warps): ...

    def __call__(self, query, kv_cache, block_table, seq_lens): ...


def misspelt(q, kv_cache, block_table, seq_lenz, scale):
    raise AssertionError


def narrow(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale):
    """It takes BF16 and head dims up to 256, gives LSE in base e, and is wrong at dim 64."""
    assert q.dtype == torch.bfloat16 and q.shape[2] <= 256
    out, lse = flashinfer_bench(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    return out * (1.5 if q.shape[2] == 64 else 1), lse * math.log(2)
