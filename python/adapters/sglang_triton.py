"""SGLang's Triton attention backend: decode_attention_fwd, for GQA and for MLA."""

from typing import Any

import numpy as np
import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from torch import Tensor

import kvgate

SPLITS = 8
COMMON: dict[str, Any] = {
    "name": "sglang_triton",
    "declaration": {"lse_sink": "excluded"},
    "version": kvgate.installed_version("sglang"),
}


class TokenSlots:
    """SGLang lists a slot for every key, so `plan` expands the page table into the workspace."""

    def page_size(self, call: kvgate.Call) -> int:
        return (call.tensors.get("k_cache") or call.tensors["kv_cache"]).shape[1]

    def query(self, call: kvgate.Call, q: kvgate.Tensor, page_table: kvgate.Tensor) -> kvgate.Needs:
        batch, width = page_table.shape
        kv_heads = call.tensors["k_cache"].shape[2] if "k_cache" in call.tensors else 1
        # Without grouping, each product of Q and K is rounded to 16 bits: the error of a rounded Q.
        rounding = {"q_scaling": "rounded"} if q.shape[2] == kv_heads else {}
        return kvgate.Needs(8 * (batch + 1 + batch * width * self.page_size(call)), rounding)

    def plan(self, call: kvgate.Call, workspace: Tensor) -> None:
        lengths, page_size = call.on_host("lengths"), self.page_size(call)
        kvgate.require(lengths.min() > 0, "every request must have a key")
        words = [np.zeros(1, np.int64), lengths.cumsum()]
        for pages, length in zip(call.on_host("page_table"), lengths, strict=True):
            keys = np.arange(length)
            words.append(pages[keys // page_size].astype(np.int64) * page_size + keys % page_size)
        listed = torch.from_numpy(np.concatenate(words))
        workspace.view(torch.int64)[: len(listed)].copy_(listed)

    def attend(
        self, call: kvgate.Call, tensors: tuple[Tensor, ...], workspace: Tensor, **options: Any
    ) -> None:
        q, k, v, out, lse = (tensor.flatten(0, 1) for tensor in tensors)
        batch, heads, value_dim = out.shape
        words = workspace.view(torch.int64)
        decode_attention_fwd(
            q,
            k,
            v,
            out,
            kv_indptr=words[: batch + 1].int(),
            kv_indices=words[batch + 1 :],
            attn_logits=lse.new_empty((batch, heads, SPLITS, value_dim)),
            attn_lse=lse.new_empty((batch, heads, SPLITS)),
            num_kv_splits=lse.new_full((batch,), SPLITS, dtype=torch.int32),
            max_kv_splits=SPLITS,
            sm_scale=call.scalars["scale"],
            k_scale=1.0,
            v_scale=1.0,
            lse_out=lse,
            **options,
        )


@kvgate.kernel(
    "paged_attention",
    features="lse graph fp16 softcap sinks strided_table",
    compiles_on="heads kv_heads dim kv softcap sinks",
    **COMMON,
)
class Grouped(TokenSlots):
    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        out: Tensor,
        lse: Tensor,
        workspace: Tensor,
        softcap: float = 0.0,
        sinks: Tensor | None = None,
    ) -> None:
        self.attend(
            call, (q, k_cache, v_cache, out, lse), workspace, logit_cap=softcap, sinks=sinks
        )


@kvgate.kernel(
    "mla_decode", features="lse graph fp16 strided_table", compiles_on="heads kv", **COMMON
)
class Latent(TokenSlots):
    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        kv_cache: Tensor,
        out: Tensor,
        lse: Tensor,
        workspace: Tensor,
    ) -> None:
        k = kv_cache.unsqueeze(2)
        self.attend(call, (q, k, k[..., : out.shape[-1]], out, lse), workspace, has_mla=True)
