"""SGLang's kernels for recurrent states, one token at a time."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from sglang.kernels.ops.attention.fla import fused_recurrent
from sglang.kernels.ops.attention.linear import fused_sigmoid_gating_recurrent
from sglang.kernels.ops.mamba.triton_ops.mamba_ssm import selective_state_update
from torch import Tensor

import kvgate

FEATURES = "graph fp16 state_bf16 state_fp16 "
DELTA_FEATURES = FEATURES + "channel_decay lower_bound "
DELTA_KEY = "heads key_heads key_dim value_dim decay lower_bound dtype state"

adapter = partial(kvgate.kernel, version=kvgate.installed_version("sglang"))


def bound_needs_channels(call: kvgate.Call) -> None:
    by_head = "lower_bound" in call.features and "channel_decay" not in call.features
    kvgate.require(not by_head, "only a decay for each channel may have a lower bound")


def mixed_qkv(call: kvgate.Call) -> Tensor:
    """Each request's q, k and v in one row: a view if they lie so, and otherwise a copy."""
    parts = [call.tensors[name] for name in "qkv"]
    widths = [part.shape[2] * part.shape[3] for part in parts]
    steps = [(after.address - part.address) // 2 for part, after in pairwise(parts)]
    if "fused_inputs" not in call.features or steps != widths[:2]:
        return torch.cat([call.view(part).flatten(1) for part in parts], dim=1)
    q = parts[0]
    return call.view(replace(q, shape=(q.shape[0], sum(widths)), strides=(q.strides[0], 1)))


@adapter(
    "delta_rule_decode",
    features=DELTA_FEATURES + "fused_inputs",
    compiles_on=DELTA_KEY,
    query=bound_needs_channels,
)
def packed(
    call: kvgate.Call,
    a: Tensor,
    b: Tensor,
    a_log: Tensor,
    dt_bias: Tensor,
    state_cache: Tensor,
    slots: Tensor,
    out: Tensor,
    scale: float,
    lower_bound: float | None = None,
) -> None:
    decode = fused_recurrent.fused_recurrent_gated_delta_rule_packed_decode
    if "channel_decay" in call.features:
        decode = partial(fused_recurrent.fused_recurrent_kda_packed_decode, lower_bound=lower_bound)
    gates = a.flatten(1), b.flatten(1), a_log, dt_bias.flatten()
    decode(mixed_qkv(call), *gates, scale, state_cache, out, slots, use_qk_l2norm_in_kernel=True)


@adapter(
    "delta_rule_decode", features=DELTA_FEATURES, compiles_on=DELTA_KEY, query=bound_needs_channels
)
def sigmoid_gating(
    call: kvgate.Call, a_log: Tensor, dt_bias: Tensor, state_cache: Tensor, slots: Tensor
) -> Tensor:
    return fused_sigmoid_gating_recurrent.fused_sigmoid_gating_delta_rule_update(
        **{name: call.view(call.tensors[name]) for name in "qkvab"},
        A_log=a_log,
        dt_bias=dt_bias,
        softplus_beta=1.0,
        softplus_threshold=20.0,
        initial_state_source=state_cache,
        initial_state_indices=slots,
        scale=call.scalars["scale"],
        use_qk_l2norm_in_kernel=True,
        is_kda="channel_decay" in call.features,
        lower_bound=call.scalars.get("lower_bound"),
    )


@adapter("ssm_update", features=FEATURES, compiles_on="dim state_size dtype state")
def ssm(call: kvgate.Call, state_cache: Tensor, slots: Tensor) -> None:
    x, b, c, dt, out = (
        call.view(call.tensors[name])[:, 0] for name in ("x", "b", "c", "dt", "out")
    )
    a, d, dt_bias = (
        call.view(call.tensors[name])[:, None].expand(x.shape[1:]) for name in ("a", "d", "dt_bias")
    )
    selective_state_update(
        state_cache,
        x,
        dt[..., None].expand_as(x),
        a[..., None].expand(state_cache.shape[1:]),
        b,
        c,
        d,
        dt_bias=dt_bias,
        dt_softplus=True,
        state_batch_indices=slots,
        out=out,
    )
