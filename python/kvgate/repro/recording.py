"""One call's arguments, with their bytes and their layout."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvgate.call import Tensor

MOST_BYTES = 256 << 20

# A buffer's number, an offset in it, a dtype, a shape and strides.
Place = tuple[int, int, str, tuple[int, ...], tuple[int, ...]]


def span_of(tensor: Tensor) -> int:
    if 0 in tensor.shape:
        return 0
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.strides, strict=True))
    return (last + 1) * tensor.element_bytes


@dataclass
class Recording:
    buffers: list[bytes]
    tensors: dict[str, Place]
    scalars: dict[str, int | float | str]
    features: list[str]
    outputs: list[str]
    planned: list[str]  # The tensors whose data `plan` sees.

    def dtype(self, name: str) -> np.dtype[Any]:
        import ml_dtypes  # It takes half a second, which bad input should not wait for.

        text = self.tensors[name][2]
        return np.dtype(getattr(ml_dtypes, text, text))

    def array(self, name: str) -> NDArray[Any]:
        buffer, offset, _, shape, strides = self.tensors[name]
        item = self.dtype(name)
        steps = [step * item.itemsize for step in strides]
        return np.ndarray(shape, item, self.buffers[buffer], offset, steps)
