"""SGLang's Triton attention backend: decode_attention_fwd, and its sparse MLA kernel."""

from typing import Any

import numpy as np
import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from sglang.kernels.ops.attention.dsa import triton_sparse_mla_decode as sparse
from torch import Tensor

import kvgate
from kvgate.tuning import Fastest, split_counts

SPLITS = 8
COMMON: dict[str, Any] = {
    "name": "sglang_triton",
    "declaration": {"lse_sink": "excluded"},
    "version": kvgate.installed_version("sglang"),
}


class Splitting:
    def setup(self, splits: str = "0") -> None:
        self.split_counts = split_counts(splits)
        self.fastest = Fastest[int]("splits")


class TokenSlots(Splitting):
    """SGLang lists a slot for every key, so `plan` expands the page table into the workspace."""

    def page_size(self, call: kvgate.Call) -> int:
        return (call.tensors.get("k_cache") or call.tensors["kv_cache"]).shape[1]

    def header_shape(self, batch: int) -> tuple[int, int]:
        """In words: a row of offsets, then a row for each split count, all aligned to 16 bytes."""
        return 1 + len(self.split_counts), (batch // 4 + 1) * 4

    def carve(self, workspace: Tensor, batch: int) -> tuple[Tensor, Tensor, Tensor]:
        rows, words = self.header_shape(batch)
        header = workspace[: 4 * rows * words].view(torch.int32).view(rows, words)
        return header[0], header[1:], workspace[4 * rows * words :].view(torch.int64)

    def query(self, call: kvgate.Call, q: kvgate.Tensor, page_table: kvgate.Tensor) -> kvgate.Needs:
        batch, width = page_table.shape
        kv_heads = call.tensors["k_cache"].shape[2] if "k_cache" in call.tensors else 1
        # Without grouping, each product of Q and K is rounded to 16 bits: the error of a rounded Q.
        rounding = {"q_scaling": "rounded"} if q.shape[2] == kv_heads else {}
        rows, words = self.header_shape(batch)
        return kvgate.Needs(4 * rows * words + 8 * batch * width * self.page_size(call), rounding)

    def plan(self, call: kvgate.Call, workspace: Tensor) -> None:
        lengths, page_size = call.on_host("lengths"), self.page_size(call)
        kvgate.require(lengths.min() > 0, "every request must have a key")
        starts, counts, slots = self.carve(workspace, len(lengths))
        starts[: len(lengths) + 1].copy_(torch.from_numpy(np.append(0, lengths.cumsum())))
        counts.copy_(torch.tensor([[splits or SPLITS] for splits in self.split_counts]))
        words = []
        for pages, length in zip(call.on_host("page_table"), lengths, strict=True):
            keys = np.arange(length)
            words.append(pages[keys // page_size].astype(np.int64) * page_size + keys % page_size)
        listed = torch.from_numpy(np.concatenate(words))
        slots[: len(listed)].copy_(listed)

    def attend(
        self, call: kvgate.Call, tensors: tuple[Tensor, ...], workspace: Tensor, **options: Any
    ) -> None:
        q, k, v, out, lse = (tensor.flatten(0, 1) for tensor in tensors)
        batch, heads, value_dim = out.shape
        starts, counts, slots = self.carve(workspace, batch)

        def launch(splits: int) -> None:
            most = splits or SPLITS
            decode_attention_fwd(
                q,
                k,
                v,
                out,
                kv_indptr=starts[: batch + 1],
                kv_indices=slots,
                attn_logits=lse.new_empty((batch, heads, most, value_dim)),
                attn_lse=lse.new_empty((batch, heads, most)),
                num_kv_splits=counts[self.split_counts.index(splits), :batch],
                max_kv_splits=most,
                sm_scale=call.scalars["scale"],
                k_scale=1.0,
                v_scale=1.0,
                lse_out=lse,
                **options,
            )

        self.fastest.run(call, self.split_counts, launch)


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


@kvgate.kernel(
    "sparse_mla_decode",
    features="graph multi_token kv_656",
    compiles_on="heads k kv",
    **COMMON,
)
class Sparse(Splitting):
    def query(self) -> kvgate.Needs:
        return kvgate.Needs(declaration={"dequantise": "rounded", "partials": "output"})

    def run(
        self, call: kvgate.Call, q: Tensor, kv_cache: Tensor, indices: Tensor, scale: float
    ) -> Tensor:
        latent, rope = q.flatten(0, 1).split(512, dim=2)
        rows, slots = (tensor.flatten(0, 1).unsqueeze(1) for tensor in (kv_cache, indices))

        def launch(splits: int) -> Tensor:
            return sparse.triton_sparse_mla_decode_splitk(
                latent, rope, rows, slots, scale, kv_splits=splits or None, workspace=[]
            )

        return self.fastest.run(call, self.split_counts, launch).view(*q.shape[:3], -1)
