"""The references' conversions against ml_dtypes, on every code."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from operator_calls import DTYPES, Array, bridge

# In the order of ref::Format.
FORMATS = ["fp32", "fp16", "bf16", "e4m3", "e5m2", "e4m3_fnuz", "ue8m0"]
TYPES = DTYPES | {"ue8m0": ml_dtypes.float8_e8m0fnu}


def convert(function: str, name: str, given: Array, dtype: type) -> Array:
    result = np.empty(len(given), dtype)
    size = ctypes.c_size_t(len(given))
    getattr(bridge(), function)(FORMATS.index(name), given.ctypes, size, result.ctypes)
    return result


def decode(name: str, codes: Array) -> Array:
    return convert("decode_all", name, codes.astype(np.uint32), np.float64)


def encode(name: str, values: Array) -> Array:
    return convert("encode_all", name, values.astype(np.float64), np.uint32)


def every_code(name: str) -> Array:
    size = np.dtype(TYPES[name]).itemsize
    return np.arange(256**size).astype(f"u{size}")


@pytest.mark.parametrize("name", FORMATS[1:])
def test_every_code_decodes_and_encodes_back(name: str) -> None:
    codes = every_code(name)
    values = codes.view(TYPES[name]).astype(np.float64)
    np.testing.assert_array_equal(decode(name, codes), values)
    numbers = ~np.isnan(values)
    np.testing.assert_array_equal(encode(name, values[numbers]), codes[numbers])


@pytest.mark.parametrize("name", FORMATS[1:-1])
def test_values_at_and_beside_every_tie_round_to_the_nearest_even(name: str) -> None:
    values = every_code(name).view(TYPES[name]).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    probes = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    expected = probes.astype(TYPES[name]).view(every_code(name).dtype)
    np.testing.assert_array_equal(encode(name, probes), expected)


@pytest.mark.parametrize("name", FORMATS[:-1])
def test_large_values_saturate(name: str) -> None:
    top = float(ml_dtypes.finfo(TYPES[name]).max)
    assert list(decode(name, encode(name, np.array([1e300, -1e300])))) == [top, -top]


def test_scales_round_up() -> None:
    assert list(decode("ue8m0", encode("ue8m0", np.array([0.26, 4, 4.001])))) == [0.5, 4, 8]
