"""SGLang's top-k for the indexer: its own second version, and its build of DeepSelect."""

import torch
from sglang.kernels.ops.attention import deep_select
from sglang.kernels.ops.attention.dsv4.topk import plan_topk_v2, topk_transform_paged_v2
from torch import Tensor

import kvgate
from kvgate.definition import check_choice
from kvgate.tuning import BEST, Fastest

METHODS = ("v2", "deep_select")


def obstacle(method: str, call: kvgate.Call) -> str | None:
    row_bytes, k = 4 * call.tensors["logits"].strides[0], call.tensors["indices"].shape[1]
    alignment, most = (16, 2048) if method == "v2" else (128, 4096)
    if row_bytes % alignment:
        return f"rows must be a multiple of {alignment} bytes apart"
    if method == "deep_select" and k % 8:
        return "k must be a multiple of 8"
    return f"k must be at most {most}" if k > most else None


def routes(workspace: Tensor) -> Tensor:
    """Which rows go to a cluster of blocks."""
    return workspace.view(torch.int32).view(-1, 2)


@kvgate.kernel(
    "topk", name="sglang_topk", features="graph", version=kvgate.installed_version("sglang")
)
class TopK:
    def setup(self, method: str = "v2") -> None:
        check_choice("method", method, *METHODS, BEST)
        self.methods = METHODS if method == BEST else (method,)
        self.fastest = Fastest[str]("method")

    def query(self, call: kvgate.Call, lengths: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
        obstacles = [obstacle(method, call) for method in self.methods]
        kvgate.require(None in obstacles, str(obstacles[0]))
        return kvgate.Needs(8 * (lengths.shape[0] + 1))

    def plan(self, call: kvgate.Call, lengths: Tensor, workspace: Tensor) -> None:
        kvgate.require(call.on_host("lengths").min() >= 0, "no length may be negative")
        if "v2" in self.methods:
            with kvgate.compiling():
                plan_topk_v2(lengths, out=routes(workspace))

    def run(
        self, call: kvgate.Call, logits: Tensor, lengths: Tensor, indices: Tensor, workspace: Tensor
    ) -> None:
        def launch(method: str) -> None:
            if method == "v2":
                topk_transform_paged_v2(logits, lengths, None, indices, 1, routes(workspace))
                return
            deep_select.topk(
                logits,
                indices.shape[1],
                end=lengths,
                output_idx=indices,
                idx_oob_fill_value=-1,
                return_value=False,
                abort_when_nan_found=False,
            )

        self.fastest.run(call, [one for one in self.methods if not obstacle(one, call)], launch)
