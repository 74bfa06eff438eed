"""FlashInfer's paged prefill wrapper, planned for graphs: mixed batches, trees and cascades."""

from collections.abc import Callable
from typing import Any

import flashinfer
import numpy as np
import torch
from flashinfer.jit.core import MissingJITCacheError
from numpy.typing import NDArray
from torch import Tensor

import kvgate
from kvgate.definition import check_choice

SCRATCH_BYTES = 256 << 20


class Tree:
    """The wrapper wants a bit for each query and each key. Only those of the new keys change."""

    def __init__(self, call: kvgate.Call, workspace: Tensor) -> None:
        batch, self.tokens, _ = call.tensors["tree_mask"].shape
        keys = call.tensors["page_table"].shape[1] * call.tensors["k_cache"].shape[1]
        self.bits = workspace.new_ones((batch, -(-self.tokens * keys // 8) * 8))
        self.packed = workspace.new_empty(self.bits.numel() // 8)
        self.offsets = workspace.new_empty(batch + 1, dtype=torch.int32)
        self.new_keys = workspace.new_empty((batch, self.tokens**2), dtype=torch.int64)

    def place(self, lengths: NDArray[Any]) -> None:
        tokens, ends = np.arange(self.tokens), lengths[:, None, None]
        places = (tokens[:, None] + 1) * ends - self.tokens + tokens
        self.new_keys.copy_(torch.from_numpy(places).flatten(1))
        self.offsets.copy_(torch.arange(len(self.offsets)) * (self.bits.shape[1] // 8))
        self.bits.fill_(1)

    def write(self, tree_mask: Tensor) -> None:
        self.bits.scatter_(1, self.new_keys, tree_mask.flatten(1).clamp(max=1))
        shifts = torch.arange(8, dtype=torch.uint8, device=self.bits.device)
        torch.sum(self.bits.view(-1, 8) << shifts, 1, dtype=torch.uint8, out=self.packed)


class Step:
    """What belongs to one workspace. A graph finds each new plan at the old addresses."""

    def __init__(self, call: kvgate.Call, workspace: Tensor, backend: str, levels: int) -> None:
        batch, width = call.tensors["page_table"].shape
        self.tree = Tree(call, workspace) if "tree_mask" in call.features else None
        self.wide_q = workspace.new_empty(call.tensors["q"].shape, dtype=torch.bfloat16)
        self.scales: dict[str, float] = {}
        self.conversion: Callable[[], None] | None = None
        self.wrappers = [
            flashinfer.BatchPrefillWithPagedKVCacheWrapper(
                workspace[:SCRATCH_BYTES],
                use_cuda_graph=True,
                qo_indptr_buf=workspace.new_empty(requests + 1, dtype=torch.int32),
                paged_kv_indptr_buf=workspace.new_empty(requests + 1, dtype=torch.int32),
                paged_kv_indices_buf=workspace.new_empty(requests * width, dtype=torch.int32),
                paged_kv_last_page_len_buf=workspace.new_empty(requests, dtype=torch.int32),
                custom_mask_buf=self.tree.packed if self.tree else None,
                mask_indptr_buf=self.tree.offsets if self.tree else None,
                backend=backend,
            )
            for requests in (batch, 1)[:levels]
        ]


def plan_level(
    wrapper: Any,
    call: kvgate.Call,
    starts: NDArray[Any],
    table: NDArray[Any],
    lengths: NDArray[Any],
    **options: Any,
) -> None:
    q, k_cache, out = (call.tensors[name] for name in ("q", "k_cache", "out"))
    _, page_size, kv_heads, dim = k_cache.shape
    pages = [
        row[: -(-length // page_size)].tolist() for row, length in zip(table, lengths, strict=True)
    ]
    tokens = np.unique(np.diff(starts))
    lists = (
        starts,
        np.cumsum([0, *map(len, pages)]),
        np.hstack(pages),
        (lengths - 1) % page_size + 1,
    )
    try:
        wrapper.plan(
            *(torch.from_numpy(numbers).int() for numbers in lists),
            q.shape[2],
            kv_heads,
            dim,
            page_size,
            sm_scale=call.scalars["scale"],
            window_left=int(call.scalars.get("window", 0)) - 1,
            logits_soft_cap=call.scalars.get("softcap"),
            q_data_type=getattr(torch, out.dtype),
            kv_data_type=getattr(torch, k_cache.dtype),
            uniform_q_len=None if "ragged_q" in call.features else int(tokens[0]),
            **options,
        )
    except MissingJITCacheError as error:
        raise kvgate.Unsupported("that variant is not built, and compiling is off") from error


@kvgate.kernel(
    "paged_attention",
    name="flashinfer_prefill",
    features="lse graph fp16 multi_token ragged_q tree_mask kv_e4m3 q_fp8 window softcap "
    "hnd_cache strided_cache strided_table",
    declaration={
        "lse_base": 2,
        "partials": "output",
        "normaliser": "rounded",
        "workspace": "zeroed_once",
    },
    compiles_on="dim kv q window softcap",
    version=flashinfer.__version__,
)
class Prefill:
    """It takes scales as numbers, so a graph keeps those of the run before it.

    An FP8 q and a tree need converting. With `convert=plan`, which is for `bench` only, a graph
    leaves that out and `plan` does it, on the tensors of the last run.
    """

    def setup(self, backend: str = "fa2", prefix: str = "own", convert: str = "run") -> None:
        check_choice("backend", backend, "fa2", "fa3")
        check_choice("prefix", prefix, "own", "shared")
        check_choice("convert", convert, "run", "plan")
        self.backend, self.cascades = backend, prefix == "shared"
        self.converts_in_plan = convert == "plan"
        self.steps: dict[int, Step] = {}  # By workspace.

    def query(self, call: kvgate.Call, q: kvgate.Tensor) -> kvgate.Needs:
        dims = (64, 128, 256, 512) if self.backend == "fa2" else (64, 128, 256)
        kvgate.require(q.shape[3] in dims, f"the head dim must be one of {dims}")
        if self.backend == "fa3":
            kvgate.require(call.features.isdisjoint({"tree_mask", "kv_e4m3"}), "that needs fa2")
        if self.cascades:
            plain = call.features.isdisjoint({"window", "tree_mask"})
            kvgate.require(plain, "a cascade has no window and no tree")
        self.steps = dict(list(self.steps.items())[-2:])
        # It applies V's scale to the rounded output.
        rounding = {"dequantise": "rounded"} if "kv_e4m3" in call.features else {}
        return kvgate.Needs(SCRATCH_BYTES + 1, rounding)

    def plan(
        self, call: kvgate.Call, q: kvgate.Tensor, k_cache: kvgate.Tensor, workspace: Tensor
    ) -> None:
        lengths, table = call.on_host("lengths"), call.on_host("page_table")
        ragged = "ragged_q" in call.features
        starts = call.on_host("q_indptr") if ragged else np.arange(len(lengths) + 1) * q.shape[1]
        earlier = lengths - np.diff(starts)
        kvgate.require(earlier.min() >= 0 and lengths.min() > 0, "every query must see a key")

        step = self.steps.pop(workspace.data_ptr(), None)
        if step is None or not workspace[SCRATCH_BYTES]:  # A later case finds the mark at 0.
            step = Step(call, workspace, self.backend, 1 + self.cascades)
            workspace[SCRATCH_BYTES] = 1
        self.steps[workspace.data_ptr()] = step

        if self.cascades:
            page_size = k_cache.shape[1]
            same = (table == table[0]).all(axis=0)[: earlier.min() // page_size]
            pages = int(same.cumprod().sum())
            kvgate.require(pages, "the requests share no page")
            shared = np.array([pages * page_size])
            plan_level(step.wrappers[1], call, starts[[0, -1]], table[:1], shared)
            table, lengths = table[:, pages:], lengths - shared
        mask = step.tree.packed if step.tree else None
        causal = mask is None and (ragged or q.shape[1] > 1)
        plan_level(
            step.wrappers[0], call, starts, table, lengths, causal=causal, packed_custom_mask=mask
        )
        if step.tree:
            step.tree.place(lengths)
        if step.conversion:
            step.conversion()

    def run(
        self,
        call: kvgate.Call,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        out: Tensor,
        lse: Tensor,
        workspace: Tensor,
        tree_mask: Tensor | None = None,
    ) -> None:
        step = self.steps[workspace.data_ptr()]
        narrow = "q_fp8" in call.features

        def convert() -> None:
            if narrow:
                step.wide_q.copy_(q)
            if step.tree:
                step.tree.write(tree_mask)

        capturing = torch.cuda.is_current_stream_capturing()
        if not (capturing and self.converts_in_plan):
            convert()
        if not capturing:
            step.conversion = convert if self.converts_in_plan else None
            names = call.tensors.keys() & {"q_scale", "k_scale", "v_scale"}
            step.scales = {name: call.view(call.tensors[name]).item() for name in names}

        rows, out, lse = (one.flatten(0, 1) for one in (step.wide_q if narrow else q, out, lse))
        own, *shared = step.wrappers
        own.run(rows, (k_cache, v_cache), out=out, lse=lse, return_lse=True, **step.scales)
        for wrapper in shared:
            other = {"out": torch.empty_like(out), "lse": torch.empty_like(lse)}
            wrapper.run(rows, (k_cache, v_cache), return_lse=True, **other, **step.scales)
            flashinfer.merge_state_in_place(out, lse, other["out"], other["lse"])
