"""Fused add and RMSNorm, which kvgate does not ship: its description, reference and kernel."""

import numpy as np
import torch
import triton
import triton.language as tl

import kvgate
from kvgate import Format, Input, Option, Output, Parameter, Requests, Size, State, When


@kvgate.operator(
    "example.add_rms_norm",
    axes={
        "rows": Requests(4),
        "dim": Size(1000),
        "dtype": Format(["bf16", "fp16"]),
        "eps": Option(1e-6),
    },
    tensors={
        "x": Input("dtype", "rows dim"),
        "weight": Parameter("dtype", "dim", normal=(1, 0.5)),
        "residual": State("dtype", "rows dim"),
        "out": Output("dtype", "rows dim"),
    },
    features={"fp16": When("dtype", "fp16")},
)
def reference(x: np.ndarray, weight: np.ndarray, residual: np.ndarray, eps: float) -> np.ndarray:
    residual += x
    return residual * weight / np.sqrt((residual**2).mean(-1, keepdims=True) + eps)


@triton.jit
def norm_row(x, weight, residual, out, x_stride, r_stride, out_stride, dim, eps, N: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, N)
    inside = column < dim
    total = tl.load(x + row * x_stride + column, inside, 0.0).to(tl.float32)
    total += tl.load(residual + row * r_stride + column, inside, 0.0).to(tl.float32)
    tl.store(residual + row * r_stride + column, total, inside)
    scale = tl.load(weight + column, inside, 0.0) / tl.sqrt(tl.sum(total * total) / dim + eps)
    tl.store(out + row * out_stride + column, total * scale, inside)


@kvgate.kernel("example.add_rms_norm", features="fp16 strided graph")
def add_rms_norm(
    x: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor, out: torch.Tensor, eps: float
) -> None:
    rows, dim = x.shape
    strides = x.stride(0), residual.stride(0), out.stride(0)
    norm_row[(rows,)](x, weight, residual, out, *strides, dim, eps, triton.next_power_of_2(dim))
