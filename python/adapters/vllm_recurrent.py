"""vLLM's Triton kernels for recurrent states."""

from functools import partial

import torch
from torch import Tensor
from vllm.model_executor.layers.mamba.ops.causal_conv1d import causal_conv1d_update
from vllm.model_executor.layers.mamba.ops.mamba_ssm import selective_state_update
from vllm.models.kimi_k3.nvidia.ops.third_party.kda import fused_recurrent as kda_kernels
from vllm.third_party.flash_linear_attention.ops import fused_recurrent, fused_sigmoid_gating

import kvgate

ONE_TOKEN = "graph fp16 negative_padding zero_padding strided_state fused_inputs strided_tokens "
DRAFTS = ONE_TOKEN + "multi_token ragged_q drafts "
STATES = "state_bf16 state_fp16 "
DELTA_KEY = "heads key_heads key_dim value_dim decay dtype state"

adapter = partial(kvgate.kernel, version=kvgate.installed_version("vllm"))


def packed(tensor: Tensor) -> Tensor:
    """[B, T, ...] as [1, B * T, ...], with each token's values together."""
    tokens = tensor.flatten(0, 1)
    return (tokens if tokens[0].is_contiguous() else tokens.contiguous())[None]


def one_row(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A copy of each token's q, k and v side by side. Views of them share no storage."""
    return torch.cat([tensor.flatten(0, 1).flatten(1) for tensor in (q, k, v)], dim=1)


def starts_of(tokens: Tensor, q_indptr: Tensor | None) -> Tensor:
    if q_indptr is not None:
        return q_indptr
    batch, each = tokens.shape[:2]
    return torch.arange(0, batch * each + 1, each, dtype=torch.int32, device=tokens.device)


def null_slot(call: kvgate.Call) -> int:
    return -1 if "negative_padding" in call.features else 0


def only_as_drafts(call: kvgate.Call) -> None:
    plain = "multi_token" in call.features and "drafts" not in call.features
    kvgate.require(not plain, "it takes several tokens only in a speculative step")


def only_kda(call: kvgate.Call, k: kvgate.Tensor, v: kvgate.Tensor) -> None:
    kvgate.require("channel_decay" in call.features, "it needs a decay for each key channel")
    kvgate.require(k.shape[2] == v.shape[2], "it needs as many key heads as value heads")
    only_as_drafts(call)


@adapter("delta_rule_decode", features=ONE_TOKEN + STATES, compiles_on=DELTA_KEY)
def gdn_packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    out: Tensor,
    scale: float,
) -> Tensor:
    out = out.contiguous()
    fused_recurrent.fused_recurrent_gated_delta_rule_packed_decode(
        mixed_qkv=one_row(q, k, v),
        a=a[:, 0],
        b=b[:, 0],
        A_log=a_log,
        dt_bias=dt_bias,
        scale=scale,
        initial_state=state_cache,
        out=out,
        ssm_state_indices=slots,
        use_qk_l2norm_in_kernel=True,
    )
    return out


@adapter(
    "delta_rule_decode",
    features=DRAFTS + STATES + "channel_decay beta_scale",
    compiles_on=DELTA_KEY,
    query=only_as_drafts,
)
def sigmoid_gating(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    scale: float,
    beta_scale: float = 1.0,
    accepted: Tensor | None = None,
    q_indptr: Tensor | None = None,
) -> Tensor:
    out, _ = fused_sigmoid_gating.fused_sigmoid_gating_delta_rule_update(
        A_log=a_log,
        a=packed(a),
        b=packed(b),
        dt_bias=dt_bias,
        q=packed(q),
        k=packed(k),
        v=packed(v),
        scale=scale,
        initial_state=state_cache,
        cu_seqlens=starts_of(q, q_indptr),
        ssm_state_indices=slots,
        num_accepted_tokens=accepted,
        use_qk_l2norm_in_kernel=True,
        is_kda=a.ndim == 4,
        beta_scale=beta_scale,
    )
    return out.view(v.shape)


@adapter(
    "delta_rule_decode",
    features=ONE_TOKEN + STATES + "channel_decay lower_bound",
    compiles_on=DELTA_KEY,
    query=only_kda,
)
def kda_packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    scale: float,
    lower_bound: float | None = None,
) -> Tensor:
    out, _ = kda_kernels.fused_recurrent_kda_packed_decode(
        mixed_qkv=one_row(q, k, v),
        raw_g=packed(a),
        raw_beta=packed(b),
        A_log=a_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        initial_state=state_cache,
        state_indices=slots,
        scale=scale,
    )
    return out.view(v.shape)


@adapter(
    "delta_rule_decode",
    features=DRAFTS + STATES + "channel_decay lower_bound",
    compiles_on=DELTA_KEY,
    query=only_kda,
)
def kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    lower_bound: float | None = None,
    accepted: Tensor | None = None,
    q_indptr: Tensor | None = None,
) -> Tensor:
    # It takes one stride for the tokens of all three.
    rows = one_row(q, k, v)
    widths = [tensor.shape[2] * tensor.shape[3] for tensor in (q, k, v)]
    queries, keys, values = (
        part.as_strided((1, len(rows), *like.shape[2:]), (0, rows.shape[1], like.shape[3], 1))
        for part, like in zip(rows.split(widths, dim=1), (q, k, v), strict=True)
    )
    out, _ = kda_kernels.fused_recurrent_kda(
        q=queries,
        k=keys,
        v=values,
        raw_g=packed(a),
        raw_beta=packed(b),
        A_log=a_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        initial_state=state_cache,
        cu_seqlens=starts_of(q, q_indptr),
        ssm_state_indices=slots.view(len(slots), -1),
        num_accepted_tokens=accepted,
        out=values.new_empty(values.shape),
    )
    return out.view(v.shape)


def widths_up_to_7(weight: kvgate.Tensor) -> None:
    kvgate.require(weight.shape[1] <= 7, "the width must be 2 to 7")


@adapter(
    "conv_update",
    features=DRAFTS + "transposed_state bias no_activation spare_rows",
    declaration={"products": "rounded"},
    compiles_on="channels width dtype",
    query=widths_up_to_7,
)
def conv(
    call: kvgate.Call,
    x: Tensor,
    weight: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    out: Tensor,
    bias: Tensor | None = None,
    accepted: Tensor | None = None,
    q_indptr: Tensor | None = None,
    max_q_tokens: int = -1,
) -> None:
    x, out = (x.mT, out.mT) if q_indptr is None else (x[0], out[0])
    causal_conv1d_update(
        x,
        state_cache.mT,
        weight,
        bias,
        activation=None if "no_activation" in call.features else "silu",
        conv_state_indices=slots,
        num_accepted_tokens=accepted,
        query_start_loc=q_indptr,
        max_query_len=max_q_tokens,
        null_block_id=null_slot(call),
        out=out,
    )


@adapter(
    "ssm_update",
    features=DRAFTS + STATES + "transposed_state output_gate",
    compiles_on="dim state_size z dtype state",
)
def ssm(
    call: kvgate.Call,
    x: Tensor,
    b: Tensor,
    c: Tensor,
    dt: Tensor,
    a: Tensor,
    d: Tensor,
    dt_bias: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    out: Tensor,
    z: Tensor | None = None,
    accepted: Tensor | None = None,
    q_indptr: Tensor | None = None,
) -> Tensor:
    _, heads, dim, size = state_cache.shape
    one_each = x.shape[1] == 1 and q_indptr is None
    packed_out = out.flatten(0, 1)  # A copy, if requests are not evenly spaced with tokens.
    selective_state_update(
        state_cache,
        x.flatten(0, 1),
        dt.flatten(0, 1)[..., None].expand(-1, heads, dim),
        a[:, None, None].expand(heads, dim, size),
        b.flatten(0, 1),
        c.flatten(0, 1),
        d[:, None].expand(heads, dim),
        dt_bias[:, None].expand(heads, dim),
        z=None if z is None else z.flatten(0, 1),
        dt_softplus=True,
        state_batch_indices=slots,
        null_block_id=null_slot(call),
        out=packed_out,
        num_accepted_tokens=accepted,
        cu_seqlens=None if one_each else starts_of(x, q_indptr),
    )
    return packed_out.unflatten(0, out.shape[:2])
