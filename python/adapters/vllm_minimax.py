"""vLLM's Triton kernels for MiniMax M3: the choice of pages, and attention over them."""

from dataclasses import replace
from typing import Any

from torch import Tensor
from vllm.models.minimax_m3.common.ops.index_topk import minimax_m3_index_decode
from vllm.models.minimax_m3.common.ops.sparse_attn import minimax_m3_sparse_attn_decode

import kvgate

PAGE = 128
COMMON: dict[str, Any] = {"name": "vllm_minimax", "version": kvgate.installed_version("vllm")}


def require_sizes(q: kvgate.Tensor, cache: kvgate.Tensor) -> None:
    kvgate.require(cache.shape[1] == PAGE, f"a page must hold {PAGE} tokens")
    kvgate.require(q.shape[3] in (64, 128, 256), "the head dim must be 64, 128 or 256")


@kvgate.kernel(
    "select_pages",
    features="graph multi_token strided_cache strided_table",
    compiles_on="tokens kv_heads dim selected",
    **COMMON,
)
class Select:
    def query(
        self, q: kvgate.Tensor, kv_cache: kvgate.Tensor, selected_pages: kvgate.Tensor
    ) -> None:
        require_sizes(q, kv_cache)
        kvgate.require(selected_pages.shape[2] < 64, "it selects fewer than 64 pages")
        kvgate.require(q.shape[2].bit_count() == 1, "the number of heads must be a power of 2")

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        selected_pages: Tensor,
        first_pages: int,
        last_pages: int,
    ) -> None:
        _, tokens, kv_heads, _ = q.shape
        minimax_m3_index_decode(
            q.flatten(0, 1),
            kv_cache,
            page_table,
            lengths,
            max_seq_len=page_table.shape[1] * PAGE,
            topk=selected_pages.shape[2],
            init_blocks=first_pages,
            local_blocks=last_pages,
            num_kv_heads=kv_heads,
            decode_query_len=tokens,
            max_decode_query_len=tokens,
            out=selected_pages,
        )


@kvgate.kernel(
    "paged_attention",
    features="graph fp16 multi_token selected_pages kv_e4m3 packed_kv hnd_cache outer_heads "
    "strided_table",
    declaration={"dequantise": "rounded", "partials": "output"},
    compiles_on="heads kv_heads dim kv q selected",
    **COMMON,
)
class Attend:
    def query(self, call: kvgate.Call, q: kvgate.Tensor, k_cache: kvgate.Tensor) -> None:
        needed = {"selected_pages", "packed_kv"}
        kvgate.require(needed <= call.features, "it takes selected pages of packed rows only")
        require_sizes(q, k_cache)

    def plan(self, call: kvgate.Call, q: kvgate.Tensor) -> None:
        kvgate.require(call.on_host("lengths").min() >= q.shape[1], "every query must see a key")

    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        selected_pages: Tensor,
        out: Tensor,
        scale: float,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
    ) -> None:
        pages, _, kv_heads, dim = k_cache.shape
        rows = call.view(replace(call.tensors["k_cache"], shape=(pages, PAGE, kv_heads, 2 * dim)))
        minimax_m3_sparse_attn_decode(
            q.flatten(0, 1),
            rows.transpose(1, 2),
            selected_pages,
            page_table,
            lengths,
            kv_heads,
            scale,
            out.flatten(0, 1),
            decode_query_len=q.shape[1],
            k_scale=k_scale,
            v_scale=v_scale,
        )
