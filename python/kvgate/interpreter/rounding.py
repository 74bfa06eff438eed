"""Makes Triton's interpreter compute in BF16 and FP8 as a GPU does.

It keeps those as integers, truncates when it casts to them, and multiplies the integers.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from triton import language as tl
from triton.runtime import interpreter

Handle = Any
Method = Callable[..., Any]
NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5": ml_dtypes.float8_e5m2,
}


def widen(handle: Handle) -> Handle:
    if (narrow := NARROW.get(handle.dtype.scalar.name)) is None:
        return handle
    return interpreter.TensorHandle(handle.data.view(narrow).astype(np.float32), tl.float32)


def rounded(data: Any, dtype: Any, towards_zero: bool = False) -> Handle:
    narrow = NARROW.get(dtype.name) or interpreter._get_np_dtype(dtype)
    if dtype.is_fp8():  # A GPU's conversion saturates.
        top = float(ml_dtypes.finfo(narrow).max)  # type: ignore[no-untyped-call]
        data = np.clip(data, -top, top)
    near = np.asarray(data).astype(narrow)
    codes = near.view(f"u{near.itemsize}")
    if towards_zero:
        codes = codes - (abs(near.astype(np.float64)) > abs(data)).astype(codes.dtype)
    return interpreter.TensorHandle(codes.view(interpreter._get_np_dtype(dtype)), dtype)


def in_fp32(method: Method) -> Method:
    """For a method of the builder whose first argument has the type of its result."""

    def widened(builder: Any, *arguments: Any) -> Handle:
        dtype = arguments[0].dtype.scalar
        if dtype.name not in NARROW:
            return method(builder, *arguments)
        wide = [
            widen(one) if isinstance(one, interpreter.TensorHandle) else one for one in arguments
        ]
        data = method(builder, *wide).data
        return interpreter.TensorHandle(data, dtype) if data.dtype == bool else rounded(data, dtype)

    return widened


def install() -> None:
    builder, reductions = interpreter.InterpreterBuilder, interpreter.ReduceOps
    usual_cast, usual_dot, usual_sum = builder.cast_impl, builder.create_dot, reductions.sum

    def cast(self: Any, source: Handle, to: Any) -> Handle:
        wide = widen(source)
        return (
            rounded(wide.data, to.scalar)
            if to.scalar.name in NARROW
            else usual_cast(self, wide, to)
        )

    def convert(self: Any, source: Handle, to: Any, mode: Any) -> Handle:
        return rounded(widen(source).data, to.scalar, getattr(mode, "name", "") == "RTZ")

    def add_up(self: Any, values: Any) -> Any:
        if values.dtype.name not in NARROW:
            return usual_sum(self, values)
        total = widen(values.handle).data.sum(axis=self.axis, keepdims=self.keep_dims)
        return self.to_tensor(rounded(total, values.dtype).data, values.dtype)

    builder.cast_impl, builder.create_fp_to_fp, reductions.sum = cast, convert, add_up
    builder.create_dot = lambda self, a, b, *rest: usual_dot(self, widen(a), widen(b), *rest)
    for name in "binary_op", "unary_op", "create_fma":
        setattr(builder, name, in_fp32(getattr(builder, name)))

    np.seterr(all="ignore")  # As on a GPU.
