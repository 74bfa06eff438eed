"""FlashInfer's XQA: the decode attention that it has from TensorRT-LLM."""

import os
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import flashinfer
import torch
from flashinfer.jit.xqa import gen_xqa_module
from flashinfer.xqa import get_xqa_module
from torch import Tensor

import kvgate
from kvgate.definition import check_choice
from kvgate.tuning import Fastest, split_counts

TILE_ROWS = 32  # Query rows of a block, with several query tokens.
LEAST_SPLIT = 64  # Keys.
MOST_TRIED_BLOCKS = 8192
FP8_KERNEL: dict[str, str | int] = {
    "arithmetic": "fp8_tensor_core",
    "prescale": 448,
    "split_tile": 64,
    "normaliser": "exact",
}


class Parts(NamedTuple):
    """Of the workspace. The first two rely on its zeros, so they lie alike for every shape."""

    has_run: Tensor
    semaphores: Tensor
    mask: Tensor
    q_factor: Tensor
    q: Tensor
    scratch: Tensor


def part_bytes(call: kvgate.Call) -> list[int]:
    batch, tokens, heads, dim = call.tensors["q"].shape
    wide_q = 2 * batch * tokens * heads * dim if "q_fp8" in call.features else 0
    # Only a split sequence has a semaphore. The grid's limit is 65,535 of those.
    return [-(-size // 256) * 256 for size in (1, 4 << 16, 4 * batch * tokens, 4, wide_q)]


def carve(call: kvgate.Call, workspace: Tensor) -> Parts:
    edges = [0, *accumulate(part_bytes(call)), len(workspace)]
    return Parts(*(workspace[begin:end] for begin, end in pairwise(edges)))


def sequences(call: kvgate.Call) -> int:
    return call.tensors["q"].shape[0] * call.tensors["k_cache"].shape[2]


def takes_fp8_kernel(call: kvgate.Call) -> bool:
    """That kernel casts q to E4M3, so it gets only a q that loses nothing by that."""
    _, tokens, _, dim = call.tensors["q"].shape
    return "q_fp8" in call.features and tokens == 1 and dim <= 256


def variant(call: kvgate.Call) -> tuple[object, ...]:
    """What a module of XQA is compiled for."""
    _, tokens, heads, dim = call.tensors["q"].shape
    _, page_size, kv_heads, _ = call.tensors["k_cache"].shape
    wide, stored = (getattr(torch, call.tensors[name].dtype) for name in ("out", "k_cache"))
    return wide, stored, page_size, dim, heads // kv_heads, "window" in call.features, wide, tokens


@cache
def can_load(wanted: tuple[object, ...]) -> bool:
    return not os.environ.get("FLASHINFER_DISABLE_JIT") or gen_xqa_module(*wanted).is_aot


def multiprocessors(call: kvgate.Call, splits: int) -> int:
    """XQA derives its split count from this number, and takes no other hint."""
    if splits == 0:
        return int(torch.cuda.get_device_properties().multi_processor_count)
    blocks = splits * sequences(call)
    return -(-4 * blocks // 3) if takes_fp8_kernel(call) else blocks


@kvgate.kernel(
    "paged_attention",
    name="flashinfer_xqa",
    features="splits graph fp16 multi_token tree_mask kv_e4m3 q_fp8 window sinks hnd_cache "
    "strided_cache",
    declaration={
        "workspace": "zeroed_once",
        "partials": "output",
        "normaliser": "rounded",
        "split_tile": 32,
    },
    compiles_on="tokens heads kv_heads dim page kv q window",
    version=flashinfer.__version__,
)
class Xqa:
    """XQA takes a 16-bit q, one scale for K and V, and a mask as bits: some cases need converting.

    An engine would have its inputs in that form already. With `convert=plan`, which is for `bench`
    only, a graph leaves the conversion out and `plan` does it, on the tensors of the last run.
    """

    def setup(self, splits: str = "0", convert: str = "run") -> None:
        check_choice("convert", convert, "run", "plan")
        self.converts_in_plan = convert == "plan"
        self.conversions: dict[int, Callable[[], None]] = {}  # By workspace.
        self.usual_splits = split_counts(splits)
        self.fastest = Fastest[int]("splits")

    def candidates(self, call: kvgate.Call) -> list[int]:
        if forced := call.scalars.get("splits"):
            return [int(forced)]
        first, *others = self.usual_splits
        return [first, *(n for n in others if n * sequences(call) <= MOST_TRIED_BLOCKS)]

    def query(
        self, call: kvgate.Call, q: kvgate.Tensor, k_cache: kvgate.Tensor, page_table: kvgate.Tensor
    ) -> kvgate.Needs:
        _, tokens, heads, dim = q.shape
        _, page_size, kv_heads, _ = k_cache.shape
        group = heads // kv_heads
        row_blocks = -(-tokens * group // TILE_ROWS)
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
        kvgate.require(page_size in (16, 32, 64, 128), "pages must hold 16, 32, 64 or 128 tokens")
        kvgate.require(dim in (64, 128, 256, 512), "the head dim must be 64, 128, 256 or 512")
        kvgate.require(dim < 512 or (tokens == 1 and group <= 16), "too many queries for that dim")
        kvgate.require(not {"tree_mask", "window"} <= call.features, "a tree can have no window")
        kvgate.require(group <= 32 and tokens <= 32, "it takes groups and drafts of at most 32")
        kvgate.require(k_cache.strides[0] % dim == 0, "pages must be whole heads apart")
        kvgate.require(sequences(call) * row_blocks < 1 << 16, "its grid has 65,535 sequences")
        kvgate.require(can_load(variant(call)), "that variant is not built, and compiling is off")

        tiles = -(-page_table.shape[1] * page_size // LEAST_SPLIT)
        most = max(multiprocessors(call, n) for n in self.candidates(call))
        blocks = row_blocks * min(most, sequences(call) * tiles)
        rows = group if tokens == 1 else TILE_ROWS
        # Maxima, sums and outputs. They are aligned, and the merge loads up to two unused ones.
        scratch = (blocks + 4) * (512 + 2 * rows * dim)
        declaration = FP8_KERNEL if takes_fp8_kernel(call) else {}
        return kvgate.Needs(sum(part_bytes(call)) + scratch, declaration)

    def plan(self, call: kvgate.Call, q: kvgate.Tensor, workspace: Tensor) -> None:
        batch, tokens, _, _ = q.shape
        kvgate.require(call.on_host("lengths").min() >= tokens, "every query must see a key")
        parts = carve(call, workspace)
        if tokens > 1:
            causal = (2 << torch.arange(tokens, device=workspace.device)) - 1
            parts.mask.view(torch.int32)[: batch * tokens].view(batch, tokens).copy_(causal)
        if self.converts_in_plan and parts.has_run[0]:
            self.conversions[workspace.data_ptr()]()

    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        page_table: Tensor,
        lengths: Tensor,
        out: Tensor,
        workspace: Tensor,
        scale: float,
        q_scale: Tensor | None = None,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
        window: int = 0,
        sinks: Tensor | None = None,
        tree_mask: Tensor | None = None,
    ) -> None:
        batch, tokens, _, dim = q.shape
        _, page_size, kv_heads, _ = k_cache.shape
        parts = carve(call, workspace)
        factor = scale * dim**0.5  # XQA divides by that root itself.
        q_factor = parts.q_factor.view(torch.float32)[:1]
        wide_q = q if q_scale is None else parts.q.view(out.dtype)[: q.numel()].view(q.shape)

        def convert() -> None:
            if tree_mask is not None:
                bits = tree_mask.bool().long() << torch.arange(tokens, device=q.device)
                parts.mask.view(torch.int32)[: batch * tokens].copy_(bits.sum(2).flatten())
            if k_scale is not None:
                # V's scale is given as that of the cache, and K's is made up for on q.
                torch.div(k_scale, v_scale, out=q_factor).mul_(factor)
            if q_scale is not None:
                q_factor.mul_(q_scale)
                wide_q.copy_(q)

        if k_scale is not None or tree_mask is not None:
            self.schedule(convert, workspace, parts)

        module = get_xqa_module(*variant(call))

        def launch(splits: int) -> None:
            module.xqa(
                run_sm90_fp8_mha=takes_fp8_kernel(call),
                sm_count=multiprocessors(call, splits),
                num_kv_heads=kv_heads,
                sliding_win_size=window,
                q_scale=factor if v_scale is None else q_factor,
                output=out,
                rcp_out_scale=1.0,
                q=wide_q,
                sinks=sinks,
                k_cache=k_cache,
                v_cache=v_cache,
                k_sf_cache=None,
                v_sf_cache=None,
                page_table=page_table,
                max_seq_len=page_table.shape[1] * page_size,
                seq_lens=lengths,
                batch_size=batch,
                kv_scale=1.0 if v_scale is None else v_scale,
                semaphores=parts.semaphores,
                workspace_buffer=parts.scratch,
                enable_pdl=True,
                q_seq_len=tokens,
                q_cu_seq_lens=None,
                mask=parts.mask if tokens > 1 else None,
            )

        self.fastest.run(call, self.candidates(call), launch)

    def schedule(self, conversion: Callable[[], None], workspace: Tensor, parts: Parts) -> None:
        if not self.converts_in_plan:
            conversion()
        elif not torch.cuda.is_current_stream_capturing():
            conversion()
            self.conversions[workspace.data_ptr()] = conversion
            parts.has_run.fill_(1)  # A later case may get this address, but zeroed.
