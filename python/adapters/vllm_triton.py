"""vLLM's Triton attention backend: unified_attention."""

import numpy as np
import torch
from torch import Tensor
from vllm.v1.attention.ops.triton_unified_attention import unified_attention
from vllm.v1.kv_cache_interface import KVQuantMode

import kvgate

# The backend splits the keys into this many segments while the grid is smaller than that.
SEGMENTS = 16
FULL_GRID = 128


@kvgate.kernel(
    "paged_attention",
    name="vllm_triton",
    features="graph fp16 multi_token ragged_q kv_e4m3 window softcap sinks alibi hnd_cache "
    "strided_cache strided_q strided_table",
    declaration={"dequantise": "rounded"},
    compiles_on="heads kv_heads dim page kv q window softcap sinks alibi",
    version=kvgate.installed_version("vllm"),
)
class Unified:
    def query(self, call: kvgate.Call, k_cache: kvgate.Tensor) -> None:
        # Its ALiBi counts from a request's first query. Only a sink can tell the difference.
        shifted = {"alibi", "sinks"} <= call.features and {
            "multi_token",
            "ragged_q",
        } & call.features
        kvgate.require(not shifted, "with several query tokens, it takes ALiBi or sinks, not both")
        kvgate.require(k_cache.shape[1] % 16 == 0, "a page must be a multiple of 16 tokens")

    def plan(self, call: kvgate.Call, q: kvgate.Tensor) -> None:
        tokens = np.diff(call.on_host("q_indptr")) if "ragged_q" in call.features else q.shape[1]
        kvgate.require((call.on_host("lengths") >= tokens).all(), "every query must see a key")

    def run(
        self,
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
        softcap: float = 0.0,
        sinks: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        q_indptr: Tensor | None = None,
        max_q_tokens: int | None = None,
    ) -> Tensor:
        batch, tokens, heads, dim = q.shape
        _, page_size, kv_heads, _ = k_cache.shape
        rows = batch * tokens
        if q_indptr is None:
            q_indptr = torch.arange(0, rows + 1, tokens, dtype=torch.int32, device=q.device)

        scratch = {}
        if rows <= FULL_GRID // kv_heads:
            shape = rows, heads, SEGMENTS
            padded_dim = 1 << (dim - 1).bit_length()
            scratch = {
                "seq_threshold_3D": FULL_GRID // kv_heads,
                "num_par_softmax_segments": SEGMENTS,
                "softmax_segm_output": q.new_empty((*shape, padded_dim), dtype=torch.float32),
                "softmax_segm_max": q.new_empty(shape, dtype=torch.float32),
                "softmax_segm_expsum": q.new_empty(shape, dtype=torch.float32),
            }
        packed_out = out.flatten(0, 1)  # A copy, if requests are not evenly spaced with tokens.
        unified_attention(
            q=q.flatten(0, 1),
            k=k_cache,
            v=v_cache,
            out=packed_out,
            cu_seqlens_q=q_indptr,
            max_seqlen_q=max_q_tokens or tokens,
            seqused_k=lengths,
            max_seqlen_k=page_table.shape[1] * page_size,
            softmax_scale=scale,
            causal=True,
            window_size=(-1, -1) if window is None else (window - 1, 0),
            block_table=page_table,
            softcap=softcap,
            q_descale=None,
            k_descale=k_scale,
            v_descale=v_scale,
            kv_quant_mode=KVQuantMode.NONE if k_scale is None else KVQuantMode.FP8_PER_TENSOR,
            alibi_slopes=alibi_slopes,
            sinks=sinks,
            **scratch,
        )
        return packed_out.unflatten(0, (batch, tokens))
