"""The recurrent operators in FP32, in other forms than the plain kernels', and with mistakes."""

from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np
from operator_calls import Array, Call

F32 = np.float32
Token = Callable[[str], Array]


def sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def softplus(x: Array, mistake: str) -> Array:
    return np.where((x > 20) & (mistake != "no threshold"), x, np.log(1 + np.exp(x)))


def shared(rows: Array, heads: int, mistake: str) -> Array:
    if mistake == "heads interleaved":
        return np.tile(rows, (heads // len(rows), 1))
    return np.repeat(rows, heads // len(rows), axis=0)


def delta_token(call: Call, token: Token, state: Array, mistake: str) -> tuple[Array, Array]:
    def unit(x: Array) -> Array:
        epsilon = {"epsilon on the mean": 1e-6 * x.shape[1], "no epsilon": 0}.get(mistake, 1e-6)
        return shared(x / np.sqrt((x * x).sum(1, keepdims=True) + epsilon), len(state), mistake)

    q, k = unit(token("q")) * call.scalars["scale"], unit(token("k"))
    rate = np.exp(call.tensors["a_log"])[:, None]
    x = (token("a") + call.tensors["dt_bias"]).reshape(len(state), -1)
    least = call.scalars.get("lower_bound")
    decay = np.exp(least * sigmoid(rate * x) if least else -rate * softplus(x, mistake))
    if mistake == "decay in FP16":
        decay = decay.astype(np.float16).astype(F32)
    decayed = state * (decay[:, :, None] if mistake == "decay by row" else decay[:, None])
    recalled = np.einsum("hvk,hk->hv", state if mistake == "decay last" else decayed, k)
    beta = call.scalars.get("beta_scale", 1) * sigmoid(token("b"))
    update = beta[:, None] * (token("v") - recalled)
    out = np.einsum("hvk,hk->hv", decayed, q)
    if mistake != "old state":
        out += update * (k * q).sum(1, keepdims=True)
    return out, decayed + update[:, :, None] * k[:, None]


def ssm_token(call: Call, token: Token, state: Array, mistake: str) -> tuple[Array, Array]:
    t = call.tensors
    b, c = (shared(token(name), len(state), mistake) for name in "bc")
    step = softplus(token("dt") + t["dt_bias"], mistake)[:, None, None]
    if mistake == "step clamped":
        step = np.minimum(step, 100)
    state = state * np.exp(step * t["a"][:, None, None]) + step * b[:, None] * token("x")[..., None]
    skip = t["d"][:, None] * token("x")
    gate = token("z") * sigmoid(token("z")) if "z" in t else 1
    out = np.einsum("hpn,hn->hp", state, c)
    return out * gate + skip if mistake == "skip ungated" else (out + skip) * gate, state


def requests(call: Call) -> Iterator[tuple[Array, int, list[tuple[int, int]]]]:
    """Each one's slots, its last accepted token, and the places of its tokens."""
    t = call.tensors
    for number, slots in enumerate(t["slots"]):
        if "q_indptr" in t:
            places = [(0, i) for i in range(*t["q_indptr"][number : number + 2])]
        else:
            places = [(number, i) for i in range(t["out"].shape[1])]
        if places:
            yield np.atleast_1d(slots), t["accepted"][number] - 1 if "accepted" in t else 0, places


def advance_matrices(call: Call, mistake: str) -> None:
    t, pool = call.tensors, call.tensors["state_cache"]
    pool = pool.swapaxes(2, 3) if mistake == "transposed" else pool
    formula = ssm_token if call.op == "ssm_update" else delta_token
    for slots, accepted, places in requests(call):
        if slots[accepted] <= 0:
            continue
        state = pool[slots[accepted]].astype(F32)
        if mistake == "through FP16":
            state = state.astype(np.float16).astype(F32)
        for i, place in enumerate(places):
            out, state = formula(call, lambda x, at=place: t[x][at].astype(F32), state, mistake)
            assert state.dtype == F32
            t["out"][place] = out
            kept = state
            if mistake == "truncated":
                kept = (state.view(np.uint32) & 0xFFFF0000).view(F32)
            target = slots[i if "accepted" in t and mistake != "one slot" else 0]
            if (target > 0 or mistake == "padded token") and mistake != "not stored":
                pool[target] = kept
            if call.declared.get("carry") == "rounded":
                state = state.astype(pool.dtype).astype(F32)


def convolve(call: Call, mistake: str) -> None:
    t, pool = call.tensors, call.tensors["state_cache"]
    weights = t["weight"].T.astype(F32)[:: -1 if mistake == "weights reversed" else 1]
    width = len(weights)
    for (slot,), accepted, places in requests(call):
        if slot <= 0:
            continue
        inputs = np.vstack([pool[slot, accepted:][: width - 1], *(t["x"][at] for at in places)])
        for i, place in enumerate(places):
            products = weights * inputs[i : i + width].astype(F32)
            if call.declared.get("products") == "rounded":
                products = products.astype(pool.dtype).astype(F32)
            total = products[::-1].sum(0) + (t["bias"].astype(F32) if "bias" in t else 0)
            if mistake == "sum rounded":
                total = total.astype(ml_dtypes.bfloat16).astype(F32)
            silu = "no_activation" not in call.features
            t["out"][place] = total / (1 + np.exp(-total)) if silu else total
        kept = inputs[1:] if "accepted" in t and mistake != "no way back" else inputs[1 - width :]
        if mistake == "spare cleared":
            pool[slot] = 0
        pool[slot, : len(kept)] = kept


def run(call: Call, mistake: str = "") -> Call:
    (convolve if call.op == "conv_update" else advance_matrices)(call, mistake)
    return call
