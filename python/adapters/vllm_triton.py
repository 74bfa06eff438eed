"""vLLM's Triton attention backend: unified_attention, and the kernels that write its cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.attention.ops import triton_reshape_and_cache_flash as writers
from vllm.v1.attention.ops.triton_unified_attention import unified_attention
from vllm.v1.attention.ops.triton_unified_attention_diffkv import unified_attention_diffkv
from vllm.v1.kv_cache_interface import KVQuantMode

import kvgate

# The backend splits the keys into this many segments while the grid is smaller than that.
SEGMENTS = 16
FULL_GRID = 128
CACHES = "fp16 kv_e4m3 kv_e4m3_token kv_int8_token hnd_cache packed_kv outer_heads strided_cache"
COMMON: dict[str, Any] = {"name": "vllm_triton", "version": kvgate.installed_version("vllm")}
TOKEN_SCALES = {
    "kv_e4m3_token": (KVQuantMode.FP8_PER_TOKEN_HEAD, torch.float8_e4m3fn),
    "kv_int8_token": (KVQuantMode.INT8_PER_TOKEN_HEAD, torch.int8),
}


def views_by_token(
    call: kvgate.Call, k_cache: Tensor, v_cache: Tensor
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The values of K and V, and the arguments for the scale that ends each row, if one does."""
    for feature in call.features & TOKEN_SCALES.keys():
        mode, dtype = TOKEN_SCALES[feature]
        k, v = (cache[..., :-4].view(dtype) for cache in (k_cache, v_cache))
        k_scales, v_scales = (
            cache[..., -4:].view(torch.float32)[..., 0] for cache in (k_cache, v_cache)
        )
        return k, v, {"kv_quant_mode": mode, "k_scale_cache": k_scales, "v_scale_cache": v_scales}
    return k_cache, v_cache, {}


@kvgate.kernel(
    "paged_attention",
    features=f"{CACHES} graph multi_token ragged_q window chunk softcap sinks alibi narrow_v "
    "kv_strides strided_q strided_table",
    declaration={"dequantise": "rounded"},
    compiles_on="heads kv_heads dim v_dim page kv q window chunk softcap sinks alibi",
    **COMMON,
)
class Unified:
    def query(self, call: kvgate.Call, q: kvgate.Tensor, k_cache: kvgate.Tensor) -> None:
        kvgate.require(q.shape[2] <= 128 * k_cache.shape[2], "a group has at most 128 heads")
        # Its ALiBi counts from a request's first query. Only a sink can tell the difference.
        shifted = {"alibi", "sinks"} <= call.features and {
            "multi_token",
            "ragged_q",
        } & call.features
        kvgate.require(not shifted, "with several query tokens, it takes ALiBi or sinks, not both")
        kvgate.require(k_cache.shape[1] % 16 == 0, "a page must be a multiple of 16 tokens")
        unlike = "narrow_v" in call.features and call.features & {"chunk", *TOKEN_SCALES}
        kvgate.require(not unlike, "with a narrower V, it takes no chunks and no scales by token")

    def plan(self, call: kvgate.Call, q: kvgate.Tensor) -> None:
        tokens = np.diff(call.on_host("q_indptr")) if "ragged_q" in call.features else q.shape[1]
        kvgate.require((call.on_host("lengths") >= tokens).all(), "every query must see a key")

    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        out: Tensor,
        scale: float,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
        window: int = 0,
        chunk: int = 0,
        softcap: float = 0.0,
        sinks: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        q_indptr: Tensor | None = None,
        max_q_tokens: int | None = None,
    ) -> Tensor:
        batch, tokens, heads, _ = q.shape
        _, page_size, kv_heads, _ = k_cache.shape
        rows = batch * tokens
        if q_indptr is None:
            q_indptr = torch.arange(0, rows + 1, tokens, dtype=torch.int32, device=q.device)

        scratch = {}
        if rows <= FULL_GRID // kv_heads:
            shape = rows, heads, SEGMENTS
            padded_dim = 1 << (out.shape[3] - 1).bit_length()
            scratch = {
                "seq_threshold_3D": FULL_GRID // kv_heads,
                "num_par_softmax_segments": SEGMENTS,
                "softmax_segm_output": q.new_empty((*shape, padded_dim), dtype=torch.float32),
                "softmax_segm_max": q.new_empty(shape, dtype=torch.float32),
                "softmax_segm_expsum": q.new_empty(shape, dtype=torch.float32),
            }
        packed_out = out.flatten(0, 1)  # A copy, if requests are not evenly spaced with tokens.
        k, v, by_token = views_by_token(call, k_cache, v_cache)
        span = window or chunk
        arguments = {
            "q": q.flatten(0, 1),
            "k": k,
            "v": v,
            "out": packed_out,
            "cu_seqlens_q": q_indptr,
            "max_seqlen_q": max_q_tokens or tokens,
            "seqused_k": lengths,
            "softmax_scale": scale,
            "causal": True,
            "window_size": (span - 1, 0) if span else (-1, -1),
            "block_table": page_table,
            "softcap": softcap,
            "q_descale": None,
            "k_descale": k_scale,
            "v_descale": v_scale,
            "alibi_slopes": alibi_slopes,
            "sinks": sinks,
            **scratch,
        }
        if "narrow_v" in call.features:
            unified_attention_diffkv(**arguments)
        else:
            mode = KVQuantMode.NONE if k_scale is None else KVQuantMode.FP8_PER_TENSOR
            unified_attention(
                **arguments,
                **(by_token or {"kv_quant_mode": mode}),
                max_seqlen_k=page_table.shape[1] * page_size,
                chunk_lookback=0 if chunk else -1,
            )
        return packed_out.unflatten(0, (batch, tokens))


@kvgate.kernel(
    "kv_append",
    features=f"{CACHES} graph strided_new",
    compiles_on="kv_heads dim page kv q",
    **COMMON,
)
def append(
    call: kvgate.Call,
    k: Tensor,
    v: Tensor,
    slots: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    keys, values, by_token = views_by_token(call, k_cache, v_cache)
    if by_token:
        writers.triton_reshape_and_cache_flash_per_token_head_quant(
            k, v, keys, values, slot_mapping=slots, **by_token
        )
    else:
        dtype = "auto" if k_scale is None else "fp8"
        writers.triton_reshape_and_cache_flash(k, v, keys, values, slots, dtype, k_scale, v_scale)
