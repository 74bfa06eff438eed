"""Operators with no bound of their own, each with right FP32 kernels and with wrong ones."""

import ml_dtypes
import numpy as np

import kvgate
from kvgate import Format, Input, Output, Requests, Size


def in_order(terms):
    return np.cumsum(terms, -1)[..., -1:]


def by_lanes(terms):
    lanes = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % 32)])
    return in_order(lanes.reshape(*terms.shape[:-1], -1, 32).sum(-2))


def coarse(terms):
    return in_order(terms.astype(ml_dtypes.bfloat16)).astype(np.float32)


SUMS = {
    "in_order": in_order,
    "by_lanes": by_lanes,
    "short": lambda t: in_order(t[..., 1:]),
    "coarse": coarse,
}
FORMULAS = {
    "rms_norm": lambda x, y, total: x * y / np.sqrt(total(x * x) / x.shape[-1]),
    "layer_norm": lambda x, y, total: (
        (c := x + 1 - total(x + 1) / x.shape[-1]) * y / np.sqrt(total(c * c))
    ),
    "softmax": lambda x, y, total: (e := np.exp(x + y)) / total(e),
    "project": lambda x, y, total: x - y * total(x * y) / total(y * y),
}


def define(name, formula):
    tensors = {
        "x": Input("type", "rows n"),
        "y": Input("type", "rows n"),
        "z": Output("type", "rows n"),
    }
    axes = {"rows": Requests(8), "n": Size(64), "type": Format(["fp32", "fp16", "bf16"])}
    reference = kvgate.operator(f"trial.{name}", axes=axes, tensors=tensors)
    reference(lambda x, y: formula(x, y, lambda terms: terms.sum(-1, keepdims=True)))

    @kvgate.kernel(f"trial.{name}", device="cpu", name="trial")
    class Kernel:
        def setup(self, sums="in_order", gain="1"):
            self.total, self.gain = SUMS[sums], np.float32(gain)

        def run(self, x, y, z):
            z[:] = self.gain * formula(x.astype(np.float32), y.astype(np.float32), self.total)


for item in FORMULAS.items():
    define(*item)
