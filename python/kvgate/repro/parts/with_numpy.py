"""Tensors as NumPy's."""

from typing import Any

import ml_dtypes
import numpy as np

REPRO_LIBRARY = np


def repro_view(memory: Any, offset: int, dtype: str, shape: Any, strides: Any) -> Any:
    item = np.dtype(getattr(ml_dtypes, dtype, dtype))
    return np.ndarray(shape, item, memory, offset, [step * item.itemsize for step in strides])


def repro_bytes(tensor: Any) -> bytes:
    return bytes(tensor.tobytes())


def repro_on_host(tensor: Any) -> Any:
    return tensor.copy()
