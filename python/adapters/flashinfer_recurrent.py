"""FlashInfer's kernels for recurrent states: the gated delta rule of GDN, and Mamba-2."""

from typing import Any

import flashinfer
import torch
from flashinfer import gdn_decode
from flashinfer.mamba import selective_state_update
from torch import Tensor

import kvgate

COMMON: dict[str, Any] = {"name": "flashinfer_recurrent", "version": flashinfer.__version__}


@kvgate.kernel(
    "delta_rule_decode",
    features="graph multi_token drafts",
    compiles_on="batch tokens heads key_heads",
    **COMMON,
)
class Gdn:
    """It takes the slot that each request starts from, so `plan` lists those in the workspace."""

    def query(self, call: kvgate.Call, state_cache: kvgate.Tensor) -> kvgate.Needs:
        kvgate.require(torch.cuda.get_device_capability()[0] == 9, "it is tested on Hopper only")
        kvgate.require(state_cache.shape[2:] == (128, 128), "a state must be 128 by 128")
        paired = ("drafts" in call.features) == ("multi_token" in call.features)
        kvgate.require(paired, "it takes one token, or several in a speculative step")
        return kvgate.Needs(4 * call.tensors["slots"].shape[0])

    def plan(self, slots: Tensor, workspace: Tensor, accepted: Tensor | None = None) -> None:
        first = slots if accepted is None else slots.gather(1, accepted[:, None].long() - 1)[:, 0]
        workspace.view(torch.int32).copy_(first)

    def run(
        self,
        call: kvgate.Call,
        a_log: Tensor,
        state_cache: Tensor,
        slots: Tensor,
        out: Tensor,
        workspace: Tensor,
        scale: float,
    ) -> None:
        arguments = {name: call.view(call.tensors[name]) for name in (*"qkvab", "dt_bias")} | {
            "A_log": a_log,
            "initial_state": state_cache,
            "initial_state_indices": workspace.view(torch.int32),
            "scale": scale,
            "output": out,
            "disable_state_update": False,
        }
        if "drafts" in call.features:
            gdn_decode.gated_delta_rule_mtp(ssm_state_indices=slots, **arguments)
        else:
            gdn_decode.gated_delta_rule_decode_pretranspose(state=None, **arguments)


def usual_state(state_cache: kvgate.Tensor) -> None:
    _, _, dim, size = state_cache.shape
    kvgate.require(dim in (64, 128), "a head must have 64 or 128 values")
    kvgate.require(size in (64, 128, 256), "the state size must be 64, 128 or 256")


@kvgate.kernel(
    "ssm_update", features="graph", compiles_on="dim state_size", query=usual_state, **COMMON
)
def ssm(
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
) -> None:
    def for_each_value(by_head: Tensor) -> Tensor:
        return by_head[..., None].expand(*by_head.shape, x.shape[3])

    selective_state_update(
        state_cache,
        x[:, 0],
        dt=for_each_value(dt[:, 0].float()),  # It must have the type of `d` and `dt_bias`.
        A=a[:, None, None].expand_as(state_cache[0]),
        B=b[:, 0],
        C=c[:, 0],
        D=for_each_value(d),
        dt_bias=for_each_value(dt_bias),
        dt_softplus=True,
        state_batch_indices=slots,
        out=out[:, 0],
    )
