"""FlashInfer: its batch decode wrapper and its MLA wrapper."""

from collections import deque
from typing import Any

import flashinfer
import numpy as np
import torch
from torch import Tensor

import kvgate
from kvgate.definition import check_choice

COMMON: dict[str, Any] = {
    "name": "flashinfer",
    "version": flashinfer.__version__,
}
WORKSPACE_BYTES = 128 << 20


class Planned:
    """A wrapper holds one plan, and must outlive its queued work. The harness may queue many."""

    def __init__(self) -> None:
        self.plans: deque[tuple[int, Any]] = deque(maxlen=64)

    def setup(self, tensor_cores: str = "off", backend: str = "auto") -> None:
        """`tensor_cores` is an option of the decode wrapper, and `backend` of the MLA wrapper."""
        check_choice("tensor_cores", tensor_cores, "on", "off")
        check_choice("backend", backend, "auto", "fa2", "fa3")
        self.tensor_cores, self.backend = tensor_cores == "on", backend

    def needs(self, **declaration: str) -> kvgate.Needs:
        while len(self.plans) > 2:
            self.plans.pop()
        return kvgate.Needs(WORKSPACE_BYTES, declaration)

    def keep(self, workspace: Tensor, wrapper: object) -> None:
        self.plans.appendleft((workspace.data_ptr(), wrapper))

    def wrapper(self, workspace: Tensor) -> Any:
        return next(wrapper for address, wrapper in self.plans if address == workspace.data_ptr())


def csr(call: kvgate.Call, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, the pages and the lengths, on the host."""
    lengths = call.on_host("lengths")
    counts = -(-lengths // page_size)
    table = call.on_host("page_table")
    pages = table[np.arange(table.shape[1]) < counts[:, None]]
    offsets = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
    return torch.from_numpy(offsets), torch.from_numpy(pages), torch.from_numpy(lengths)


@kvgate.kernel(
    "paged_attention",
    features="lse fp16 window softcap csr_table hnd_cache strided_cache strided_table",
    # Its probabilities are FP32, but its merge rounds once more, which costs as much.
    declaration={"lse_base": 2, "partials": "output", "probabilities": "output"},
    compiles_on="dim kv window softcap",
    **COMMON,
)
class Decode(Planned):
    def query(self, q: kvgate.Tensor, k_cache: kvgate.Tensor) -> kvgate.Needs:
        if self.tensor_cores:
            kvgate.require(q.shape[3] in (64, 128, 256, 512), "the head dim must be 64 to 512")
            return self.needs(normaliser="rounded")
        group = q.shape[2] // k_cache.shape[2]
        kvgate.require(group in (1, 2, 3, 4, 6, 8, 16), "a group must have 1-4, 6, 8 or 16 heads")
        kvgate.require(q.shape[3] in (64, 128, 256), "the head dim must be 64, 128 or 256")
        return self.needs()

    def plan(
        self,
        call: kvgate.Call,
        q: kvgate.Tensor,
        k_cache: kvgate.Tensor,
        workspace: Tensor,
        scale: float,
        window: int = 0,
        softcap: float = 0.0,
        page_indptr: Tensor | None = None,
        page_indices: Tensor | None = None,
        last_page_len: Tensor | None = None,
    ) -> None:
        _, page_size, kv_heads, dim = k_cache.shape
        if page_indptr is None:
            page_indptr, page_indices, lengths = csr(call, page_size)
            last_page_len = (lengths - 1) % page_size + 1
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, use_tensor_cores=self.tensor_cores, backend="fa2"
        )
        wrapper.plan(
            page_indptr,
            page_indices,
            last_page_len,
            q.shape[2],
            kv_heads,
            dim,
            page_size,
            window_left=window - 1,
            logits_soft_cap=softcap,
            q_data_type=getattr(torch, q.dtype),
            sm_scale=scale,
        )
        self.keep(workspace, wrapper)

    def run(
        self,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        out: Tensor,
        lse: Tensor,
        workspace: Tensor,
    ) -> None:
        self.wrapper(workspace).run(
            q[:, 0], (k_cache, v_cache), out=out[:, 0], lse=lse[:, 0], return_lse=True
        )


@kvgate.kernel(
    "mla_decode",
    features="lse fp16 multi_token kv_e4m3 strided_cache strided_table",
    declaration={"lse_base": 2, "partials": "output", "normaliser": "rounded"},
    compiles_on="kv",
    **COMMON,
)
class Latent(Planned):
    """It takes an FP8 cache's scale as a number, which the first run on a workspace reads."""

    def __init__(self) -> None:
        super().__init__()
        self.scales: dict[int, float] = {}  # By workspace.

    def query(self, call: kvgate.Call, q: kvgate.Tensor) -> kvgate.Needs:
        batch, tokens, heads, _ = q.shape
        tiles = batch * -(-tokens * heads // 64)
        kvgate.require(tiles <= 16384, "a plan holds at most 16,384 tiles of 64 query rows")
        if "kv_e4m3" not in call.features:
            return self.needs()
        kvgate.require(q.dtype == "bfloat16", "an FP8 cache needs a BF16 q")
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "an FP8 cache needs Hopper")
        return self.needs(dequantise="rounded", workspace="zeroed_once")

    def plan(
        self,
        call: kvgate.Call,
        q: kvgate.Tensor,
        kv_cache: kvgate.Tensor,
        workspace: Tensor,
        scale: float,
    ) -> None:
        batch, tokens, heads, _ = q.shape
        page_size, dtype = kv_cache.shape[1], getattr(torch, q.dtype)
        offsets, pages, lengths = csr(call, page_size)
        scaled = "kv_e4m3" in call.features
        if scaled and not workspace[-1]:  # A later case may get this address, but zeroed.
            self.scales.pop(workspace.data_ptr(), None)
            workspace[-1] = 1
        backend = self.backend
        if backend == "auto":
            backend = "fa3" if torch.cuda.get_device_capability()[0] == 9 else "fa2"
        wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace[:-256], backend=backend)
        metadata = flashinfer.mla.MLAPlanMetadata.csr(
            torch.arange(batch + 1, dtype=torch.int32) * tokens, offsets, pages, lengths
        )
        try:
            wrapper.plan(
                metadata=metadata,
                num_heads=heads,
                head_dim_ckv=512,
                head_dim_kpe=64,
                page_size=page_size,
                causal=True,
                sm_scale=scale,
                q_data_type=dtype,
                kv_data_type=getattr(torch, kv_cache.dtype),
                scale_mode="kv-per-tensor" if scaled else "default",
                lse_mode="base2",
            )
        except ValueError as error:
            # It refuses lengths at which one of its causal tiles would leave out a key.
            kvgate.require("Unsupported" not in type(error).__name__, str(error).partition(":")[0])
            raise
        self.keep(workspace, wrapper)

    def run(
        self,
        q: Tensor,
        kv_cache: Tensor,
        out: Tensor,
        lse: Tensor,
        workspace: Tensor,
        kv_scale: Tensor | None = None,
    ) -> None:
        factor = None
        if kv_scale is not None:
            if workspace.data_ptr() not in self.scales:
                self.scales[workspace.data_ptr()] = kv_scale.item()
            factor = self.scales[workspace.data_ptr()]
        self.wrapper(workspace).run(
            query=q.flatten(0, 1),
            kv_cache=kv_cache,
            out=out.flatten(0, 1),
            lse=lse.flatten(0, 1),
            ckv_scale=factor,
            kpe_scale=factor,
            return_lse=True,
        )
