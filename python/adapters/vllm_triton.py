"""vLLM's Triton attention backends: unified_attention, MLA, and the kernels that write a cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.attention.ops import triton_reshape_and_cache_flash as writers
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd
from vllm.v1.attention.ops.triton_unified_attention import unified_attention
from vllm.v1.attention.ops.triton_unified_attention_diffkv import unified_attention_diffkv
from vllm.v1.kv_cache_interface import KVQuantMode

import kvgate

# The backend splits the keys into this many segments while the grid is smaller than that.
SEGMENTS = 16
FULL_GRID = 128
LEAST_MLA_SPLIT = 512  # Keys.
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


def segments(out: Tensor, kv_heads: int) -> dict[str, Any]:
    """The arguments that let it split the keys, where the backend passes them."""
    batch, tokens, heads, dim = out.shape
    if batch * tokens > FULL_GRID // kv_heads:
        return {}
    shape, padded_dim = (batch * tokens, heads, SEGMENTS), 1 << (dim - 1).bit_length()
    return {
        "seq_threshold_3D": FULL_GRID // kv_heads,
        "num_par_softmax_segments": SEGMENTS,
        "softmax_segm_output": out.new_empty((*shape, padded_dim), dtype=torch.float32),
        "softmax_segm_max": out.new_empty(shape, dtype=torch.float32),
        "softmax_segm_expsum": out.new_empty(shape, dtype=torch.float32),
    }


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
        even = 1 in q.shape[:2] or q.strides[0] == q.shape[1] * q.strides[1]
        kvgate.require(even, "it has one stride for the tokens of all requests")
        unlike = "narrow_v" in call.features and call.features & {"chunk", *TOKEN_SCALES}
        kvgate.require(not unlike, "with a narrower V, it takes no chunks and no scales by token")

    def plan(self, call: kvgate.Call, q: kvgate.Tensor) -> None:
        tokens = np.diff(call.on_host("q_indptr")) if "ragged_q" in call.features else q.shape[1]
        kvgate.require((call.on_host("lengths") >= tokens).all(), "every query must see a key")

    def run(
        self, call: kvgate.Call, k_cache: Tensor, v_cache: Tensor, out: Tensor, chunk: int = 0
    ) -> Any:
        more = segments(out, k_cache.shape[2])
        if "narrow_v" in call.features:
            return kvgate.call_like("vllm", unified_attention_diffkv, call, **more)
        if "kv_e4m3" in call.features:
            more["kv_quant_mode"] = KVQuantMode.FP8_PER_TENSOR
        if chunk:
            more |= {"window_size": (chunk - 1, 0), "chunk_lookback": 0}
        k, v, by_token = views_by_token(call, k_cache, v_cache)
        return kvgate.call_like("vllm", unified_attention, call, k=k, v=v, **more, **by_token)


@kvgate.kernel(
    "mla_decode",
    features="lse graph fp16 kv_e4m3 strided_cache strided_table",
    declaration={"dequantise": "rounded"},
    compiles_on="heads page kv q",
    **COMMON,
)
class Latent:
    def query(self) -> kvgate.Needs:
        return kvgate.Needs(workspace_bytes=4)

    def plan(self, call: kvgate.Call, workspace: Tensor) -> None:
        kvgate.require(call.on_host("lengths").min() > 0, "every request must have a key")
        workspace.view(torch.float32).fill_(1)  # The scale of a 16-bit cache.

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        out: Tensor,
        lse: Tensor,
        workspace: Tensor,
        scale: float,
        kv_scale: Tensor | None = None,
    ) -> None:
        batch, _, heads, dim = out.shape
        page_size, rows = kv_cache.shape[1], kv_cache.unsqueeze(2)
        # As the backend chooses: a power of two, and at most two for each multiprocessor.
        pieces = max(page_table.shape[1] * page_size // LEAST_MLA_SPLIT, 1)
        most = 2 * torch.cuda.get_device_properties().multi_processor_count
        splits = min(1 << (pieces - 1).bit_length(), most)
        factor = workspace.view(torch.float32) if kv_scale is None else kv_scale
        decode_attention_fwd(
            q[:, 0],
            rows,
            rows[..., :dim],
            out[:, 0],
            lse[:, 0],
            page_table,
            lengths,
            attn_logits=lse.new_empty((batch, heads, splits, dim + 1)),
            num_kv_splits=splits,
            sm_scale=scale,
            page_size=page_size,
            k_scale=factor,
            v_scale=factor,
            is_mla=True,
        )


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
