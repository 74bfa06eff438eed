"""FlashMLA: the dense and the sparse FP8 decode kernels of deepseek-ai/FlashMLA."""

from typing import Any

import flash_mla
import torch
from torch import Tensor

import kvgate
from kvgate.definition import check_choice

PAGE = 64
VALUE_DIM = 512
PART_WORDS = 8  # Of the schedule, for each group of multiprocessors.
FEATURES = "lse graph multi_token strided_cache strided_q"
DECLARATION = {"lse_empty": "+inf", "lse_sink": "excluded"}


class Scheduled:
    """FlashMLA makes its schedule during a first call and reuses it until the lengths change.

    So `plan` makes such a call on blank data, and keeps the schedule in the workspace, where a
    graph finds the new one at the old address. The time of `plan` includes that call.
    """

    def __init__(self) -> None:
        self.parts: dict[tuple[int, ...], int] = {}

    def setup(self, odd_strides: str = "run") -> None:
        """`odd_strides=skip` declines a q on which the sparse kernel of 9241ae3 faults."""
        check_choice("odd_strides", odd_strides, "run", "skip")
        self.runs_odd_strides = odd_strides == "run"

    def needs(self, q: kvgate.Tensor) -> kvgate.Needs:
        device = torch.cuda.get_device_properties()
        kvgate.require(device.major == 9, "it is tested on Hopper only")
        return kvgate.Needs(4 * (device.multi_processor_count * PART_WORDS + q.shape[0] + 1))

    def views(self, workspace: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        words = workspace.view(torch.int32)
        end = self.parts[shape] * PART_WORDS
        return words[:end].view(-1, PART_WORDS), words[end : end + shape[0] + 1]

    def schedule(self, workspace: Tensor, q: kvgate.Tensor, *tensors: Any, **options: Any) -> None:
        blank = workspace.new_zeros(q.shape, dtype=torch.bfloat16)
        made, _ = flash_mla.get_mla_metadata()
        flash_mla.flash_mla_with_kvcache(blank, *tensors, VALUE_DIM, made, **options)
        self.parts[q.shape] = len(made.tile_scheduler_metadata)
        parts, splits = self.views(workspace, q.shape)
        parts.copy_(made.tile_scheduler_metadata)
        splits.copy_(made.num_splits)

    def attend(
        self, workspace: Tensor, q: Tensor, *tensors: Any, **options: Any
    ) -> tuple[Tensor, Tensor]:
        kept, _ = flash_mla.get_mla_metadata()
        kept.tile_scheduler_metadata, kept.num_splits = self.views(workspace, tuple(q.shape))
        out, lse = flash_mla.flash_mla_with_kvcache(q, *tensors, VALUE_DIM, kept, **options)
        return out, lse.transpose(1, 2)


@kvgate.kernel(
    "mla_decode",
    name="flashmla",
    features=f"{FEATURES} fp16 strided_table",
    declaration=DECLARATION,
    version=kvgate.installed_version("flash_mla"),
)
class Dense(Scheduled):
    def query(self, q: kvgate.Tensor, kv_cache: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(kv_cache.shape[1] == PAGE, "pages must hold 64 tokens")
        return self.needs(q)

    def plan(
        self, q: kvgate.Tensor, page_table: Tensor, lengths: Tensor, workspace: Tensor
    ) -> None:
        page = workspace.new_zeros((1, PAGE, 1, q.shape[-1]), dtype=torch.bfloat16)
        self.schedule(workspace, q, page, page_table.new_zeros(page_table.shape), lengths)

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        workspace: Tensor,
        scale: float,
    ) -> tuple[Tensor, Tensor]:
        cache = kv_cache.unsqueeze(2)
        return self.attend(
            workspace, q, cache, page_table, lengths, softmax_scale=scale, causal=True
        )


@kvgate.kernel(
    "sparse_mla_decode",
    name="flashmla",
    features=f"{FEATURES} kv_656 kv_584 sinks index_counts extra_pool extra_kv_584",
    declaration={**DECLARATION, "dequantise": "rounded"},
    version=kvgate.installed_version("flash_mla"),
)
class Sparse(Scheduled):
    def query(self, call: kvgate.Call, q: kvgate.Tensor, kv_cache: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(kv_cache.dtype == "uint8", "the cache must have 656- or 584-byte tokens")
        kvgate.require(q.shape[2] in (64, 128), "it takes 64 or 128 heads")
        if "extra_pool" in call.features:
            alike = {"kv_584", "extra_kv_584"} <= call.features
            kvgate.require(alike, "two pools must both have 584-byte tokens")
        if "index_counts" in call.features:
            kvgate.require("kv_584" in call.features, "it takes counts with 584-byte tokens only")
        widths = [one.shape[2] for name, one in call.tensors.items() if name.endswith("indices")]
        kvgate.require(all(k % 64 == 0 for k in widths), "a query's slots must be a multiple of 64")
        even = all(stride % 8 == 0 for stride in q.strides[:-1])
        kvgate.require(even or self.runs_odd_strides, "a size-1 axis of q has an odd stride")
        return self.needs(q)

    def plan(
        self,
        call: kvgate.Call,
        q: kvgate.Tensor,
        indices: kvgate.Tensor,
        workspace: Tensor,
        extra_indices: kvgate.Tensor | None = None,
    ) -> None:
        if "index_counts" in call.features:
            return  # The schedule follows the counts, which only `run` sees.
        page = workspace.new_zeros((1, 72, 1, self.token_bytes(q)))  # 72 * 584 = 73 * 576.
        options = {"indices": workspace.new_zeros(indices.shape, dtype=torch.int32)}
        if extra_indices is not None:
            slots = workspace.new_zeros(extra_indices.shape, dtype=torch.int32)
            options |= {"extra_k_cache": page, "extra_indices_in_kvcache": slots}
        self.schedule(workspace, q, page, None, None, is_fp8_kvcache=True, **options)

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        indices: Tensor,
        workspace: Tensor,
        scale: float,
        sinks: Tensor | None = None,
        index_counts: Tensor | None = None,
        extra_kv_cache: Tensor | None = None,
        extra_indices: Tensor | None = None,
        extra_index_counts: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        def by_token(cache: Tensor) -> Tensor:
            return cache.flatten(1).unflatten(1, (-1, 1, self.token_bytes(q)))

        tensors = by_token(kv_cache), None, None
        options = {
            "softmax_scale": scale,
            "is_fp8_kvcache": True,
            "indices": indices,
            "attn_sink": sinks,
            "topk_length": index_counts,
            "extra_k_cache": None if extra_kv_cache is None else by_token(extra_kv_cache),
            "extra_indices_in_kvcache": extra_indices,
            "extra_topk_length": extra_index_counts,
        }
        if index_counts is not None:
            fresh, _ = flash_mla.get_mla_metadata()
            out, lse = flash_mla.flash_mla_with_kvcache(q, *tensors, VALUE_DIM, fresh, **options)
            return out, lse.transpose(1, 2)
        return self.attend(workspace, q, *tensors, **options)

    @staticmethod
    def token_bytes(q: Tensor | kvgate.Tensor) -> int:
        return 656 if q.shape[-1] == 576 else 584
