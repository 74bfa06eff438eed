"""SGLang's Triton kernels for sampling."""

import torch
from sglang.kernels.ops.sampling import renorm_triton
from sglang.kernels.ops.speculative.reject_sampling import chain_speculative_sampling_triton
from torch import Tensor

import kvgate

VERSION = kvgate.installed_version("sglang")


def on_probabilities(call: kvgate.Call) -> None:
    kvgate.require("probabilities" in call.features, "it filters probabilities, not logits")


@kvgate.kernel(
    "token_filter",
    features="top_k top_p probabilities strided_rows",
    query=on_probabilities,
    version=VERSION,
)
def renorm(scores: Tensor, top_k: Tensor | None = None, top_p: Tensor | None = None) -> Tensor:
    if top_k is not None:
        scores = renorm_triton.top_k_renorm_probs_triton(scores, top_k)
    return scores if top_p is None else renorm_triton.top_p_renorm_probs_triton(scores, top_p)


@kvgate.kernel(
    "rejection_sampling", features="strided_rows", compiles_on="drafts vocab", version=VERSION
)
def chain(
    draft_tokens: Tensor,
    draft_probs: Tensor,
    target_probs: Tensor,
    accept_uniforms: Tensor,
    draw_uniforms: Tensor,
    out: Tensor,
) -> None:
    # A chain starts with the last sampled token, which is not read. The token after each one goes
    # to that one's place.
    places = torch.arange(out.numel(), device=out.device).view(out.shape)
    chain_speculative_sampling_triton(
        predicts=out.fill_(-1).view(-1),
        accept_index=torch.full_like(out, -1),
        accept_token_num=out.new_zeros(len(out)),
        candidates=torch.nn.functional.pad(draft_tokens, (1, 0)).long(),
        retrive_index=places,
        retrive_next_token=None,
        retrive_next_sibling=None,
        uniform_samples=accept_uniforms,
        uniform_samples_for_final_sampling=draw_uniforms,
        target_probs=target_probs,
        draft_probs=draft_probs,
        threshold_single=1.0,
        threshold_acc=1.0,
        deterministic=True,
    )
