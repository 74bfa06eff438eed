"""NumPy arrays. DLPack would not do here, because NumPy takes neither BF16 nor FP8 through it."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kvgate import abi
from kvgate.call import Call, Tensor


def view(tensor: Tensor) -> NDArray[Any]:
    dtype = np.dtype(getattr(ml_dtypes, tensor.dtype, tensor.dtype))
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.strides, strict=True))
    memory = (ctypes.c_char * ((last + 1) * dtype.itemsize)).from_address(tensor.address)
    strides = [step * dtype.itemsize for step in tensor.strides]
    return np.ndarray(tensor.shape, dtype, memoryview(memory), strides=strides)


class NumpyArrays:
    def view(self, tensor: Tensor) -> NDArray[Any]:
        return view(tensor)

    def describe(self, array: object) -> Tensor | None:
        if not isinstance(array, np.ndarray):
            return None
        strides = tuple(step // array.itemsize for step in array.strides)
        return Tensor(array.shape, strides, array.dtype.name, address=array.ctypes.data)

    def place(self, tensor: Tensor) -> object:
        return "cpu"

    @contextmanager
    def queueing(self, call: Call, host: abi.Host) -> Iterator[None]:
        host.synchronize(host.context, call.stream)
        # Unused cache holds NaN on purpose, and a kernel may read it.
        with np.errstate(invalid="ignore"):
            yield
