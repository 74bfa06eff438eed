"""vLLM's Triton kernel that normalises and rotates q and K, and writes the cache."""

from torch import Tensor
from vllm.models.flint.ops.qk_norm_rope import qk_norm_rope_cache

import kvgate


def query(call: kvgate.Call, k_cache: kvgate.Tensor) -> None:
    kvgate.require("qk_norm" in call.features, "it always normalises")
    kvgate.require(k_cache.shape[3].bit_count() == 1, "the head dim must be a power of two")


@kvgate.kernel(
    "norm_rope_append",
    features="graph qk_norm hnd_cache packed_kv outer_heads strided_cache strided_new",
    query=query,
    compiles_on="heads kv_heads dim",
    version=kvgate.installed_version("vllm"),
)
def vllm_rope(
    qkv: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    cos_sin: Tensor,
    positions: Tensor,
    slots: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    q_out: Tensor,
    eps: float,
) -> None:
    _, heads, dim = q_out.shape
    # It also leaves the rotated K in qkv, which the operator's contract keeps as it was.
    own = qkv.new_empty_strided(qkv.shape, qkv.stride()).copy_(qkv)
    q = qk_norm_rope_cache(
        own,
        positions,
        q_weight,
        k_weight,
        eps,
        cos_sin,
        k_cache,
        v_cache,
        slots,
        heads,
        k_cache.shape[2],
        dim,
    )
    q_out.copy_(q.view_as(q_out))
