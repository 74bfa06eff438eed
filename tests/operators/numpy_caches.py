"""Rows of the caches that hold their scales, in NumPy, written from docs/operators.md."""

import numpy as np
from operator_calls import DTYPES, Array, Call

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def real(array: Array) -> Array:
    return array.astype(np.float64)


def view_as(raw: Array, dtype: str) -> Array:
    return real(np.ascontiguousarray(raw).view(np.int8 if dtype == "int8" else DTYPES[dtype]))


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).view(np.uint8)


def in_groups(array: Array, size: int) -> Array:
    return array.reshape(*array.shape[:-1], array.shape[-1] // size, size)


def joined(groups: Array) -> Array:
    return groups.reshape(*groups.shape[:-2], groups.shape[-2] * groups.shape[-1])


def scaled(values: Array, scales: Array) -> Array:
    return values * scales.repeat(values.shape[-1] // scales.shape[-1], axis=-1)


def read_e2m1(raw: Array) -> Array:
    return np.hstack([E2M1, -E2M1])[joined(np.stack([raw & 15, raw >> 4], axis=-1))]


def read_ue8m0(raw: Array) -> Array:
    return np.exp2(real(raw) - 127)


def write_e2m1(values: Array) -> Array:
    # Of two codes that are equally near, argmin takes the first, so the even ones come first.
    order = np.array([0, 2, 4, 6, 1, 3, 5, 7], np.uint8)
    codes = order[abs(abs(values)[..., None] - E2M1[order]).argmin(axis=-1)]
    codes |= np.signbit(values).astype(np.uint8) << 3
    return codes[..., ::2] | codes[..., 1::2] << 4


def write_e4m3(values: Array) -> Array:
    return as_bytes(np.clip(values, -448, 448).astype(DTYPES["e4m3"]))


def round_away(values: Array) -> Array:
    return as_bytes(np.trunc(real(values) + np.copysign(0.5, values)).astype(np.int8))


def packed_format(call: Call, prefix: str = "") -> str:
    names = "e4m3_token", "int8_token", "q8_0", "q4_0", "656", "584", "528", "288", "mxfp4"
    return next((name for name in names if f"{prefix}kv_{name}" in call.features), "")


def read_rows(kind: str, rows: Array) -> Array:
    """Of a format whose scales are in its rows."""
    if kind.endswith("_token"):
        return view_as(rows[..., :-4], kind[:4]) * view_as(rows[..., -4:], "fp32")
    if kind == "656":
        values = scaled(view_as(rows[:, :512], "e4m3"), view_as(rows[:, 512:528], "fp32"))
        return np.hstack([values, view_as(rows[:, 528:], "bf16")])
    if kind == "528":
        return scaled(view_as(rows[:, :512], "e4m3"), read_ue8m0(rows[:, 512:]))
    if kind == "288":
        return scaled(read_e2m1(rows[:, :256]), view_as(rows[:, 256:], "e4m3"))
    blocks = in_groups(rows, 34 if kind == "q8_0" else 18)
    codes = blocks[..., 2:]
    values = (
        view_as(codes, "int8")
        if kind == "q8_0"
        else real(np.concatenate([codes & 15, codes >> 4], axis=-1)) - 8
    )
    return joined(values * view_as(blocks[..., :2], "fp16"))


def power_scales(groups: Array, least: float, top: float) -> tuple[Array, Array]:
    """The groups over their scales, and the UE8M0 codes of those."""
    exponents = np.ceil(np.log2(np.maximum(abs(real(groups)).max(axis=-1), least) / top))
    return joined(groups / np.exp2(exponents)[..., None]), (exponents + 127).astype(np.uint8)


def fp4_with_e4m3_scales(
    new: Array, least: float, tensor_scale: Array | float = 1
) -> tuple[Array, Array]:
    groups = in_groups(new.astype(np.float32), 16)
    scales = write_e4m3(np.maximum(abs(groups).max(axis=-1) / (6 * tensor_scale), least))
    divisors = (view_as(scales, "e4m3") * tensor_scale)[..., None]
    return write_e2m1(joined(np.where(divisors > 0, groups / divisors, 0))), scales


def write_rows(kind: str, new: Array) -> Array:
    """Of a format whose scales are in its rows, but for 656."""
    new = new.astype(np.float32)
    if kind.endswith("_token"):
        top, write = (127, round_away) if kind == "int8_token" else (448, write_e4m3)
        scales = np.maximum(abs(new).max(axis=-1, keepdims=True) / top, np.float32(1e-6))
        return np.concatenate([write(new * (1 / scales)), as_bytes(scales)], axis=-1)
    if kind == "528":
        values, scales = power_scales(in_groups(new, 32), 1e-4, 448)
        return np.hstack([write_e4m3(values), scales])
    if kind == "288":
        return np.hstack(fp4_with_e4m3_scales(new, 2**-9))
    blocks = in_groups(new, 32)
    peaks = np.take_along_axis(blocks, abs(blocks).argmax(axis=-1)[..., None], axis=-1)
    scales = abs(peaks) / 127 if kind == "q8_0" else peaks / -8
    values = blocks * np.where(scales != 0, 1 / scales, 0)
    nibbles = np.minimum(values + 8.5, 15).astype(np.uint8)
    codes = round_away(values) if kind == "q8_0" else nibbles[..., :16] | nibbles[..., 16:] << 4
    return joined(np.concatenate([as_bytes(scales.astype(np.float16)), codes], axis=-1))
