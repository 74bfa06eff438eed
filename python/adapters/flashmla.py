"""FlashMLA: the dense decode kernel of deepseek-ai/FlashMLA."""

import flash_mla
import torch
from torch import Tensor

import kvgate

PAGE = 64
VALUE_DIM = 512
PART_WORDS = 8  # Of the schedule, for each group of multiprocessors.


@kvgate.kernel(
    "mla_decode",
    name="flashmla",
    features="lse graph fp16 multi_token strided_cache strided_q strided_table",
    declaration={"lse_empty": "+inf"},
    version=kvgate.installed_version("flash_mla"),
)
class Dense:
    """FlashMLA makes its schedule during a first call and reuses it until the lengths change.

    So `plan` makes such a call on blank data, and keeps the schedule in the workspace, where a
    graph finds the new one at the old address. The time of `plan` includes that call.
    """

    def setup(self) -> None:
        self.parts: dict[tuple[int, ...], int] = {}  # By the shape of q.

    def query(self, q: kvgate.Tensor, kv_cache: kvgate.Tensor) -> kvgate.Needs:
        device = torch.cuda.get_device_properties()
        kvgate.require(device.major == 9, "it runs on Hopper only")
        kvgate.require(kv_cache.shape[1] == PAGE, "pages must hold 64 tokens")
        return kvgate.Needs(4 * (device.multi_processor_count * PART_WORDS + q.shape[0] + 1))

    def schedule(self, workspace: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        words = workspace.view(torch.int32)
        end = self.parts[shape] * PART_WORDS
        return words[:end].view(-1, PART_WORDS), words[end : end + shape[0] + 1]

    def plan(
        self, q: kvgate.Tensor, page_table: Tensor, lengths: Tensor, workspace: Tensor
    ) -> None:
        blank = workspace.new_zeros(q.shape, dtype=torch.bfloat16)
        page = blank.new_zeros((1, PAGE, 1, q.shape[-1]))
        table = page_table.new_zeros(page_table.shape)
        made, _ = flash_mla.get_mla_metadata()
        flash_mla.flash_mla_with_kvcache(blank, page, table, lengths, VALUE_DIM, made)
        self.parts[q.shape] = len(made.tile_scheduler_metadata)
        parts, splits = self.schedule(workspace, q.shape)
        parts.copy_(made.tile_scheduler_metadata)
        splits.copy_(made.num_splits)

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        workspace: Tensor,
        scale: float,
    ) -> tuple[Tensor, Tensor]:
        kept, _ = flash_mla.get_mla_metadata()
        kept.tile_scheduler_metadata, kept.num_splits = self.schedule(workspace, tuple(q.shape))
        cache = kv_cache.unsqueeze(2)
        out, lse = flash_mla.flash_mla_with_kvcache(
            q, cache, page_table, lengths, VALUE_DIM, kept, softmax_scale=scale, causal=True
        )
        return out, lse.transpose(1, 2)
