"""Worst-case errors of common steps, from which a reference can build a stated bound."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNIT_ROUNDOFF = {"fp32": 2**-24, "fp16": 2**-11, "bf16": 2**-8, "e4m3": 2**-4, "e5m2": 2**-3}


def rounding(values: ArrayLike, dtype: str = "fp32", times: int = 1) -> NDArray[Any]:
    """Of values in the type's normal range that are rounded to it this many times."""
    error: NDArray[Any] = np.abs(values) * ((1 + UNIT_ROUNDOFF[dtype]) ** times - 1)
    return error


def summed(terms: ArrayLike, axis: int = -1, dtype: str = "fp32") -> NDArray[Any]:
    """Of a sum along this axis in that type, in any order, with each term rounded once."""
    return rounding(np.abs(terms).sum(axis), dtype, np.shape(terms)[axis])


def dot(a: ArrayLike, b: ArrayLike, dtype: str = "fp32") -> NDArray[Any]:
    """Of `a @ b`, summed in that type in any order."""
    return rounding(np.abs(a) @ np.abs(b), dtype, np.shape(a)[-1])
