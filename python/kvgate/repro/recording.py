"""One call's arguments, with their bytes and their layout."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BYTES = 256 << 20

# A buffer's number, an offset in it, a dtype, a shape and strides.
Place = tuple[int, int, str, tuple[int, ...], tuple[int, ...]]


@dataclass
class Recording:
    buffers: list[bytes]
    tensors: dict[str, Place]
    scalars: dict[str, int | float | str]
    features: list[str]
    outputs: list[str]
    planned: list[str]  # The tensors whose data `plan` sees.

    def dtype(self, name: str) -> np.dtype[Any]:
        # ml_dtypes takes half a second to import, which bad input should not wait for.
        from kvgate.arrays.numpy_arrays import dtype_of

        return dtype_of(self.tensors[name][2])

    def array(self, name: str) -> NDArray[Any]:
        buffer, offset, _, shape, strides = self.tensors[name]
        item = self.dtype(name)
        steps = [step * item.itemsize for step in strides]
        return np.ndarray(shape, item, self.buffers[buffer], offset, steps)
