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


def dtype_of(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def view(tensor: Tensor) -> NDArray[Any]:
    dtype = dtype_of(tensor.dtype)
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    memory = (ctypes.c_char * tensor.span).from_address(tensor.address)
    strides = [step * dtype.itemsize for step in tensor.strides]
    return np.ndarray(tensor.shape, dtype, memoryview(memory), strides=strides)


class NumpyArrays:
    kind: type = np.ndarray

    def view(self, tensor: Tensor) -> NDArray[Any]:
        return view(tensor)

    def describe(self, array: NDArray[Any]) -> Tensor:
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
