"""vLLM's top-k kernels for the indexer: the cooperative one and the persistent one."""

import torch
import vllm._C_stable_libtorch  # noqa: F401  It registers them with PyTorch.
from torch import Tensor

import kvgate
from kvgate.definition import check_choice
from kvgate.tuning import BEST, Fastest

MOST_COOPERATIVE_ROWS = 64


@kvgate.kernel("topk", name="vllm_topk", features="graph", version=kvgate.installed_version("vllm"))
class TopK:
    def setup(self, method: str = "default") -> None:
        """`default` is vLLM's choice, and `best` times both kernels where both apply."""
        check_choice("method", method, "default", BEST)
        self.tries = 2 if method == BEST else 1
        self.fastest = Fastest[str]("method")

    def query(self, indices: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
        kvgate.require(indices.shape[1] in (512, 1024, 2048), "k must be 512, 1024 or 2048")
        return kvgate.Needs(workspace_bytes=1 << 20)

    def plan(self, call: kvgate.Call) -> None:
        kvgate.require(call.on_host("lengths").min() >= 0, "no length may be negative")

    def run(
        self, call: kvgate.Call, logits: Tensor, lengths: Tensor, indices: Tensor, workspace: Tensor
    ) -> None:
        rows, longest = logits.shape
        cooperates = rows <= MOST_COOPERATIVE_ROWS and logits.stride(0) % 4 == 0
        methods = ["cooperative", "persistent"] if cooperates else ["persistent"]

        def launch(method: str) -> None:
            select = getattr(torch.ops._C, f"{method}_topk")
            select(logits, lengths, indices, workspace, indices.shape[1], longest)

        self.fastest.run(call, methods[: self.tries], launch)
