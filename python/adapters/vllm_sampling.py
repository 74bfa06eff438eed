"""vLLM's Triton filter of logits: apply_top_k_top_p_triton."""

from torch import Tensor
from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton

import kvgate


# It works in place, and keeps a workspace of its own between calls.
@kvgate.kernel(
    "token_filter",
    name="vllm_sampling",
    features="top_k top_p strided_rows",
    declaration={"ties": "first"},
    version=kvgate.installed_version("vllm"),
)
def top_k_top_p(
    scores: Tensor, out: Tensor, top_k: Tensor | None = None, top_p: Tensor | None = None
) -> None:
    apply_top_k_top_p_triton(out.copy_(scores), top_k, top_p)
