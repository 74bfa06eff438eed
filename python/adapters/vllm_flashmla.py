"""The dense kernel that vLLM's FlashMLA has for an FP8 query and cache."""

import torch
from torch import Tensor
from vllm.v1.attention.ops.flashmla import flash_mla_with_kvcache_fp8, get_mla_metadata_dense_fp8

import kvgate

PART_WORDS = 8  # Of the schedule, for each group of multiprocessors.


@kvgate.kernel(
    "mla_decode",
    name="vllm_flashmla",
    features="lse graph multi_token kv_e4m3 q_fp8 strided_cache strided_table",
    declaration={"arithmetic": "fp8_tensor_core", "prescale": 1, "lse_empty": "+inf"},
    version=kvgate.installed_version("vllm"),
)
class DenseFp8:
    """The workspace holds the schedule, and after it the requests' split offsets."""

    def __init__(self) -> None:
        self.schedule_words: dict[tuple[int, ...], int] = {}  # By the shape of q.

    def query(self, call: kvgate.Call, q: kvgate.Tensor, kv_cache: kvgate.Tensor) -> kvgate.Needs:
        device = torch.cuda.get_device_properties()
        kvgate.require(device.major == 9, "it runs on Hopper only")
        kvgate.require("q_fp8" in call.features, "q and the cache must be FP8")
        kvgate.require(kv_cache.shape[1] == 64, "pages must hold 64 tokens")
        return kvgate.Needs(4 * (device.multi_processor_count * PART_WORDS + q.shape[0] + 1))

    def plan(self, q: kvgate.Tensor, lengths: Tensor, workspace: Tensor) -> None:
        schedule, offsets = get_mla_metadata_dense_fp8(lengths, q.shape[1] * q.shape[2], 1)
        self.schedule_words[q.shape] = schedule.numel()
        both = torch.cat([schedule.flatten(), offsets])
        workspace.view(torch.int32)[: len(both)].copy_(both)

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        workspace: Tensor,
        scale: float,
        q_scale: Tensor,
        kv_scale: Tensor,
    ) -> tuple[Tensor, Tensor]:
        words, end = workspace.view(torch.int32), self.schedule_words[tuple(q.shape)]
        out, lse = flash_mla_with_kvcache_fp8(
            q,
            kv_cache.unsqueeze(2),
            page_table,
            lengths,
            head_dim_v=512,
            tile_scheduler_metadata=words[:end].view(-1, PART_WORDS),
            num_splits=words[end:][: len(q) + 1],
            softmax_scale=scale,
            causal=True,
            descale_q=q_scale,
            descale_k=kv_scale,
        )
        return out, lse.transpose(1, 2)
