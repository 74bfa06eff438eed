"""What the harness asks of a kernel, apart from any array library."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import mode
from typing import TYPE_CHECKING, Any

from kvgate import abi

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Tensor:
    """A tensor's description. A kernel gets one in place of an array whose data it may not see."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    dtype: str  # Such as "bfloat16" or "float8_e4m3fn".
    device_type: str = "cpu"
    device: int = 0  # Logical, and no CUDA ordinal.
    address: int = 0
    host_address: int = 0

    @classmethod
    def read(cls, raw: abi.Tensor) -> Tensor:
        return cls(
            tuple(raw.shape[: raw.rank]),
            tuple(raw.strides[: raw.rank]),
            abi.DTYPES[raw.dtype],
            abi.DEVICE_TYPES[raw.device_type],
            raw.device,
            raw.data or 0,
            raw.host_data or 0,
        )

    def write(self, name: str) -> abi.Tensor:
        raw = abi.Tensor(ctypes.sizeof(abi.Tensor), name.encode(), self.address)
        raw.dtype = abi.DTYPES.index(self.dtype)
        raw.device_type = abi.DEVICE_TYPES.index(self.device_type)
        raw.rank = len(self.shape)
        raw.shape[: raw.rank] = self.shape
        raw.strides[: raw.rank] = self.strides
        return raw

    @property
    def element_bytes(self) -> int:
        return abi.DTYPE_BYTES[self.dtype]

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.element_bytes


def read_scalars(raw: abi.Call | abi.ReferenceCall) -> dict[str, int | float | str]:
    scalars = {}
    for index in range(raw.scalar_count):
        scalar = raw.scalars[index].contents
        value = getattr(scalar, abi.SCALAR_FIELDS[scalar.type])
        scalars[scalar.name.decode()] = value.decode() if type(value) is bytes else value
    return scalars


class Call:
    """Passed to a parameter named `call`. It is valid until the function returns."""

    def __init__(self, raw: abi.Call, view: Callable[[Tensor], Any]) -> None:
        self.view = view  # Gives the array of a tensor that has an address.
        self.operator: str = raw.op.decode()
        self.features = frozenset(raw.features.decode().split(",")) - {""}
        self.stream: int = raw.stream or 0
        self.tensors: dict[str, Tensor] = {}
        self.scalars = read_scalars(raw)
        self.outputs: list[str] = [name for name in raw.outputs.decode().split(",") if name]
        for index in range(raw.tensor_count):
            tensor = raw.tensors[index].contents
            self.tensors[tensor.name.decode()] = Tensor.read(tensor)
        # The call does not say where its workspace is; a check misplaces only a few tensors.
        device_type, device = mode((one.device_type, one.device) for one in self.tensors.values())
        self.workspace = Tensor(
            (raw.workspace_bytes,), (1,), "uint8", device_type, device, raw.workspace or 0
        )

    def on_host(self, name: str) -> NDArray[Any]:
        """In `plan`: a copy of a page table or of lengths, which costs no wait for the device."""
        from kvgate.arrays.numpy_arrays import view

        tensor = self.tensors[name]
        if not tensor.host_address:
            raise ValueError(f"{name} has no host copy; only tables and lengths have, in plan")
        return view(replace(tensor, address=tensor.host_address)).copy()
