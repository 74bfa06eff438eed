"""FlashInfer's top-k: its own choice of kernel, or one of those that it chooses from."""

import flashinfer
import torch
from flashinfer.topk import get_num_cached_for_topk, get_topk_module
from torch import Tensor

import kvgate
from kvgate.definition import check_choice
from kvgate.tuning import BEST, Fastest

CLUSTERS = {f"cluster{blocks}": blocks for blocks in (1, 2, 4, 8)}
METHODS = ("default", "radix", "cub", *CLUSTERS)
ROW_STATE_BYTES = 1 << 20  # The radix kernel finds these at 0, and leaves them so.


def obstacle(method: str, call: kvgate.Call) -> str | None:
    logits = call.tensors["logits"]
    if method != "default" and "page_lookup" in call.features:
        return "only method=default looks up pages"
    page_size = int(call.scalars.get("page_size", 1))
    if page_size & (page_size - 1):
        return "the page size must be a power of two"
    if method == "default" and call.workspace.device >= torch.cuda.device_count():
        return "it keeps its scratch for each real GPU, and cannot tell logical devices apart"
    if method in CLUSTERS:
        return "rows must be a multiple of 16 bytes apart" if logits.strides[0] % 4 else None
    return None if logits.strides[0] == logits.shape[1] else "rows must be contiguous"


def per_row(workspace: Tensor, rows: int) -> Tensor:
    """A row's request if pages are looked up, and otherwise the offset of its indices: 0."""
    return workspace[ROW_STATE_BYTES:].view(torch.int32)[:rows]


@kvgate.kernel(
    "topk",
    name="flashinfer_topk",
    features="graph page_lookup",
    declaration={"workspace": "zeroed_once"},
    version=flashinfer.__version__,
)
class TopK:
    def setup(self, method: str = "default") -> None:
        check_choice("method", method, *METHODS, BEST)
        self.methods = METHODS if method == BEST else (method,)
        self.fastest = Fastest[str]("method")
        self.module = get_topk_module()

    def candidates(self, call: kvgate.Call) -> list[str]:
        return [method for method in self.methods if obstacle(method, call) is None]

    def query(self, call: kvgate.Call, logits: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
        kvgate.require(self.candidates(call), str(obstacle(self.methods[0], call)))
        return kvgate.Needs(ROW_STATE_BYTES + 4 * logits.shape[0])

    def plan(
        self,
        call: kvgate.Call,
        lengths: Tensor,
        workspace: Tensor,
        page_table: Tensor | None = None,
    ) -> None:
        kvgate.require(call.on_host("lengths").min() >= 0, "no length may be negative")
        rows = len(lengths)
        if page_table is None:
            per_row(workspace, rows).zero_()
        else:
            requests = torch.arange(rows, device=workspace.device) // (rows // len(page_table))
            per_row(workspace, rows).copy_(requests)

    def run(
        self,
        call: kvgate.Call,
        logits: Tensor,
        lengths: Tensor,
        indices: Tensor,
        workspace: Tensor,
        page_table: Tensor | None = None,
        page_size: int = 1,
    ) -> Tensor | None:
        rows, k = indices.shape
        if page_table is not None:
            requests = per_row(workspace, rows)
            flashinfer.top_k_page_table_transform(
                logits, page_table, lengths, k, requests, page_size=page_size, out=indices
            )
            return None
        return self.fastest.run(
            call,
            self.candidates(call),
            lambda method: self.select(method, logits, lengths, indices, workspace),
        )

    def select(
        self, method: str, logits: Tensor, lengths: Tensor, indices: Tensor, workspace: Tensor
    ) -> Tensor | None:
        rows, k = indices.shape
        offsets = per_row(workspace, rows)
        if method == "default":
            chosen: Tensor = flashinfer.top_k_ragged_transform(logits, offsets, lengths, k)
            return chosen
        if method == "radix":
            states = workspace[:ROW_STATE_BYTES]
            self.module.radix_topk_ragged_transform(
                logits, indices, offsets, lengths, states, k, deterministic=False, tie_break=0
            )
        elif method == "cub":
            size = self.module.cub_topk_ragged_transform_workspace_size(
                logits, lengths, k, 0, False
            )
            self.module.cub_topk_ragged_transform(
                logits, indices, offsets, lengths, workspace.new_empty(size), k, tie_break=0
            )
        else:
            blocks = CLUSTERS[method]
            self.module.fast_topk_clusters_exact_ragged_transform(
                logits,
                indices,
                lengths,
                offsets,
                histogram=None,
                cached_overflow=indices.new_empty(
                    (rows, 4 * blocks * -(-logits.shape[1] // blocks))
                ),
                top_k=k,
                num_cached=get_num_cached_for_topk(logits.device, k),
                num_clusters=blocks,
                pdl_enabled=False,
            )
        return None
