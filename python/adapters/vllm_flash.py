"""FlashAttention-2 and -3 as vLLM builds and calls them, over pages."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.attention.ops.triton_merge_attn_states import merge_attn_states
from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

import kvgate
from kvgate.definition import check_choice
from kvgate.tuning import Fastest, split_counts

FEATURES = "graph fp16 multi_token ragged_q strided_cache strided_table "
LATENT, ROPE = 512, 64

adapter = partial(kvgate.kernel, version=kvgate.installed_version("vllm"))


def query_starts(call: kvgate.Call) -> Tensor:
    if "ragged_q" in call.features:
        return torch.from_numpy(call.on_host("q_indptr"))
    batch, tokens, _, _ = call.tensors["q"].shape
    return torch.arange(batch + 1) * tokens


def sizes_and_mask(call: kvgate.Call) -> dict[str, Any]:
    """The arguments that a schedule and its launch must agree on."""
    cache = call.tensors.get("k_cache") or call.tensors["kv_cache"]
    window = int(call.scalars.get("window", 0))
    return {
        "max_seqlen_q": call.scalars.get("max_q_tokens", call.tensors["q"].shape[1]),
        "max_seqlen_k": call.tensors["page_table"].shape[1] * cache.shape[1],
        "causal": True,
        "window_size": (window - 1, 0) if window else (-1, -1),
    }


@adapter("paged_attention", name="fa2", features=FEATURES + "window softcap hnd_cache")
class Second:
    def query(
        self, q: kvgate.Tensor, k_cache: kvgate.Tensor, lengths: kvgate.Tensor
    ) -> kvgate.Needs:
        kvgate.require(k_cache.shape[1] % 16 == 0, "a page must be a multiple of 16 tokens")
        kvgate.require(q.shape[3] <= 256, "the head dim must be at most 256")
        return kvgate.Needs(4 * (lengths.shape[0] + 1))

    def plan(self, call: kvgate.Call, workspace: Tensor) -> None:
        workspace.view(torch.int32).copy_(query_starts(call))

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
    ) -> None:
        flash_attn_varlen_func(
            q.flatten(0, 1),
            k_cache,
            v_cache,
            cu_seqlens_q=workspace.view(torch.int32),
            seqused_k=lengths,
            block_table=page_table,
            softmax_scale=call.scalars["scale"],
            softcap=call.scalars.get("softcap", 0.0),
            out=out.flatten(0, 1),
            fa_version=2,
            **sizes_and_mask(call),
        )


class Pass:
    """One launch of FlashAttention-3, which `plan` schedules for each split count.

    Its part of the workspace has a row for the queries' offsets, one for the lengths, and one for
    each schedule.
    """

    def __init__(self, splits: tuple[int, ...]) -> None:
        self.splits = splits
        self.fastest = Fastest[int]("splits")
        self.sizes: dict[int, int] = {}  # Of a schedule, by its address.

    def words(self, batch: int) -> int:
        return (2 + len(self.splits)) * 4 * (batch + 4)

    def rows(self, words: Tensor) -> Tensor:
        return words.view(2 + len(self.splits), -1)

    def plan(self, words: Tensor, starts: Tensor, lengths: Tensor, **shape: Any) -> None:
        offsets, ends, *schedules = self.rows(words)
        offsets, ends = offsets[: len(starts)].copy_(starts), ends[: len(lengths)].copy_(lengths)
        for splits, row in zip(self.splits, schedules, strict=True):
            made = get_scheduler_metadata(
                len(lengths), cu_seqlens_q=offsets, cache_seqlens=ends, num_splits=splits, **shape
            )
            self.sizes[row.data_ptr()] = len(made)
            row[: len(made)].copy_(made)

    def run(
        self, call: kvgate.Call, words: Tensor, table: Tensor, **arguments: Any
    ) -> tuple[Tensor, Tensor]:
        offsets, ends, *schedules = self.rows(words)
        for name in call.tensors.keys() & {"q_scale", "k_scale", "v_scale"}:
            factor = call.view(call.tensors[name]).expand(len(table), arguments["k"].shape[2])
            arguments[name.replace("scale", "descale")] = factor

        def launch(splits: int) -> Any:
            row = schedules[self.splits.index(splits)]
            return flash_attn_varlen_func(
                cu_seqlens_q=offsets[: len(table) + 1],
                seqused_k=ends[: len(table)],
                block_table=table,
                softmax_scale=call.scalars["scale"],
                softcap=call.scalars.get("softcap", 0.0),
                scheduler_metadata=row[: self.sizes[row.data_ptr()]],
                num_splits=splits,
                return_softmax_lse=True,
                fa_version=3,
                **arguments,
            )

        out, lse = self.fastest.run(call, self.splits, launch)
        return out, lse


class Third:
    """With `prefix=shared`, a first pass takes the common pages, as in vLLM's cascade attention."""

    def setup(self, splits: str = "0", prefix: str = "own") -> None:
        check_choice("prefix", prefix, "own", "shared")
        self.own = Pass(split_counts(splits))
        self.shared = Pass(split_counts(splits)) if prefix == "shared" else None

    def parts(self, call: kvgate.Call) -> list[int]:
        """In words: the two passes, and the table of the pages that are not shared."""
        batch, width = call.tensors["page_table"].shape
        cascade = [self.shared.words(1), batch * width] if self.shared else [0, 0]
        return [self.own.words(batch), *cascade]

    def needs(self, call: kvgate.Call, **declaration: str) -> kvgate.Needs:
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it runs on Hopper only")
        if self.shared:
            kvgate.require("window" not in call.features, "a cascade has no window")
            declaration["partials"] = "output"
        return kvgate.Needs(4 * sum(self.parts(call)), declaration)

    def as_one_request(self, call: kvgate.Call) -> dict[str, Any]:
        batch, tokens, _, _ = call.tensors["q"].shape
        return sizes_and_mask(call) | {"max_seqlen_q": batch * tokens, "causal": False}

    def schedule(self, call: kvgate.Call, workspace: Tensor, **shape: Any) -> None:
        own, shared, rest = workspace.view(torch.int32).split(self.parts(call))
        starts, lengths = query_starts(call), torch.from_numpy(call.on_host("lengths"))
        q = call.tensors["q"]
        shape |= {"num_heads_q": q.shape[2], "qkv_dtype": getattr(torch, q.dtype)}
        shape["has_softcap"] = "softcap" in call.features
        if self.shared:
            table = call.on_host("page_table")
            whole = max(int((lengths - starts.diff()).min()), 0) // shape["page_size"]
            pages = int(np.argmin([*(table == table[0]).all(axis=0)[:whole], False]))
            kvgate.require(pages, "the requests share no page")
            keys = torch.tensor([pages * shape["page_size"]])
            self.shared.plan(shared, starts[[0, -1]], keys, **shape, **self.as_one_request(call))
            rest.copy_(torch.from_numpy(np.roll(table, -pages, axis=1)).flatten())
            lengths = lengths - keys
        self.own.plan(own, starts, lengths, **shape, **sizes_and_mask(call))

    def attend(self, call: kvgate.Call, sinks: Tensor | None = None, **tensors: Tensor) -> None:
        own, shared, rest = call.view(call.workspace).view(torch.int32).split(self.parts(call))
        table, out = call.view(call.tensors["page_table"]), call.view(call.tensors["out"])
        out, last = out.flatten(0, 1), tensors | sizes_and_mask(call) | {"s_aux": sinks}
        if self.shared is None:
            self.own.run(call, own, table, out=out, **last)
            return
        first = self.shared.run(call, shared, table[:1], **tensors, **self.as_one_request(call))
        merge_attn_states(out, *first, *self.own.run(call, own, rest.view(table.shape), **last))


@adapter(
    "paged_attention",
    name="fa3",
    features=FEATURES
    + "kv_e4m3 q_fp8 head_scales narrow_v kv_strides window softcap sinks hnd_cache",
)
class Grouped(Third):
    def query(self, call: kvgate.Call, q: kvgate.Tensor, v_cache: kvgate.Tensor) -> kvgate.Needs:
        dims = q.shape[3], v_cache.shape[3]
        kvgate.require(q.dtype == v_cache.dtype, "q and the cache must have one type")
        kvgate.require(dims[0] <= 256, "the head dim must be at most 256")
        kvgate.require(dims[0] * q.element_bytes % 16 == 0, "a head must be a multiple of 16 bytes")
        kvgate.require(dims[0] == dims[1] or dims == (192, 128), "a narrower V must be 128 of 192")
        if "sinks" in call.features:
            kvgate.require(q.shape[2] <= 64, "sinks need 64 heads or less")
            kvgate.require(dims[0] == dims[1], "sinks need V as wide as K")
        fp8 = {"arithmetic": "fp8_tensor_core"} if "q_fp8" in call.features else {}
        return self.needs(call, **fp8)

    def plan(
        self, call: kvgate.Call, q: kvgate.Tensor, v_cache: kvgate.Tensor, workspace: Tensor
    ) -> None:
        _, page_size, kv_heads, value_dim = v_cache.shape
        dims = {"headdim": q.shape[3], "headdim_v": value_dim}
        self.schedule(call, workspace, page_size=page_size, num_heads_kv=kv_heads, **dims)

    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        sinks: Tensor | None = None,
    ) -> None:
        rounded = None if sinks is None else sinks.bfloat16()
        self.attend(call, rounded, q=q.flatten(0, 1), k=k_cache, v=v_cache)


@adapter("mla_decode", name="fa3", features=FEATURES)
class Latent(Third):
    def query(self, call: kvgate.Call) -> kvgate.Needs:
        return self.needs(call)

    def plan(self, call: kvgate.Call, kv_cache: kvgate.Tensor, workspace: Tensor) -> None:
        dims = {"headdim": ROPE, "headdim_v": LATENT}
        self.schedule(call, workspace, page_size=kv_cache.shape[1], num_heads_kv=1, **dims)

    def run(self, call: kvgate.Call, q: Tensor, kv_cache: Tensor) -> None:
        q_latent, q_rope = q.flatten(0, 1).split(LATENT, dim=2)
        latent, rope = kv_cache.unsqueeze(2).split(LATENT, dim=3)
        self.attend(call, q=q_rope, k=rope, v=latent, q_v=q_latent)
