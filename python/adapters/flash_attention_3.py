"""FlashAttention-3: flash_attn_with_kvcache, from hopper/ in Dao-AILab/flash-attention."""

from typing import Any

import flash_attn_interface
import torch
from torch import Tensor

import kvgate
from kvgate.tuning import Fastest, split_counts


def query(q: kvgate.Tensor, k_cache: kvgate.Tensor) -> kvgate.Needs:
    kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
    kvgate.require(q.dtype == k_cache.dtype, "q and the cache must have one type")
    kvgate.require(q.shape[-1] <= 256, "the head dim must be at most 256")
    fp8 = q.element_bytes == 1
    kvgate.require(q.shape[-1] % (16 if fp8 else 8) == 0, "a head must be a multiple of 16 bytes")
    return kvgate.Needs(declaration={"arithmetic": "fp8_tensor_core"} if fp8 else {})


@kvgate.kernel(
    "paged_attention",
    name="flash_attention_3",
    features="lse splits graph fp16 multi_token ragged_q kv_e4m3 q_fp8 head_scales window softcap "
    "hnd_cache strided_cache strided_q strided_table",
    query=query,
    version=kvgate.installed_version("flash_attn_3"),
)
class WithKvCache:
    def setup(self, splits: str = "0") -> None:
        """The option `splits` replaces the library's own choice, where a case leaves it one."""
        self.usual_splits = split_counts(splits)
        self.fastest = Fastest[int]("splits")

    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        scale: float,
        splits: int = 0,
        q_scale: Tensor | None = None,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
        window: int | None = None,
        softcap: float = 0.0,
        q_indptr: Tensor | None = None,
        max_q_tokens: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        def per_request(factor: Tensor | None) -> Tensor | None:
            return None if factor is None else factor.expand(len(lengths), k_cache.shape[2])

        packed = q_indptr is not None

        def launch(num_splits: int) -> Any:
            return flash_attn_interface.flash_attn_with_kvcache(
                q[0] if packed else q,
                k_cache,
                v_cache,
                cache_seqlens=lengths,
                page_table=page_table,
                cu_seqlens_q=q_indptr,
                max_seqlen_q=max_q_tokens,
                q_descale=per_request(q_scale),
                k_descale=per_request(k_scale),
                v_descale=per_request(v_scale),
                softmax_scale=scale,
                causal=True,
                window_size=(-1, -1) if window is None else (window - 1, 0),
                softcap=softcap,
                num_splits=num_splits,
                return_softmax_lse=True,
            )

        try:
            out, lse, *_ = self.fastest.run(call, [splits] if splits else self.usual_splits, launch)
        except RuntimeError as error:
            # Types, head dims and features can each be left out when it is compiled.
            kvgate.require("build does not support" not in str(error), str(error))
            raise
        if packed:
            out, lse = out[None], lse[None]
        return out, lse.transpose(1, 2)
