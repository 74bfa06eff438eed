"""DeepGEMM: the paged indexer logits of deepseek-ai/DeepGEMM."""

import deep_gemm
import torch
from torch import Tensor

import kvgate
from kvgate.definition import check_choice

PAGE = 64


@kvgate.kernel(
    "paged_mqa_logits",
    name="deepgemm",
    features="graph multi_token strided_cache strided_table bf16_logits",
    declaration={"arithmetic": "fp8_tensor_core", "logits_tail": "garbage"},
    compiles_on="tokens heads dim out",
    version=kvgate.installed_version("deep_gemm"),
)
class PagedLogits:
    def setup(self, empty: str = "run") -> None:
        """`empty=skip` declines a batch with no key at all, on which 2.6.1 faults."""
        check_choice("empty", empty, "run", "skip")
        self.runs_empty = empty == "run"

    def query(self, q: kvgate.Tensor, kv_cache: kvgate.Tensor) -> kvgate.Needs:
        _, tokens, heads, dim = q.shape
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
        kvgate.require(tokens <= 2, "it takes 1 or 2 query tokens")
        kvgate.require(heads in (32, 64), "it takes 32 or 64 heads")
        kvgate.require(dim in (32, 64, 128), "the head dim must be 32, 64 or 128")
        kvgate.require(kv_cache.shape[1] == PAGE * (dim + 4), "pages must hold 64 tokens")
        return kvgate.Needs(workspace_bytes=8 * (deep_gemm.get_num_sms() + 1))

    def schedule(self, workspace: Tensor) -> Tensor:
        """Kept in the workspace, where a graph finds each new plan at the old address."""
        return workspace.view(torch.int32).view(-1, 2)[: deep_gemm.get_num_sms() + 1]

    def plan(self, call: kvgate.Call, lengths: Tensor, workspace: Tensor) -> None:
        kvgate.require(self.runs_empty or call.on_host("lengths").any(), "no request has a key")
        with kvgate.compiling():  # Once for each multiple of 32 requests.
            made = deep_gemm.get_paged_mqa_logits_metadata(lengths, PAGE, deep_gemm.get_num_sms())
        self.schedule(workspace).copy_(made)

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        weights: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        logits: Tensor,
        workspace: Tensor,
    ) -> Tensor:
        result: Tensor = deep_gemm.fp8_fp4_paged_mqa_logits(
            (q, None),
            kv_cache.unflatten(1, (PAGE, 1, -1)),
            weights.flatten(0, 1),
            lengths,
            page_table,
            self.schedule(workspace),
            max_context_len=logits.shape[1],
            logits_dtype=logits.dtype,
        )
        return result
