"""The harness's tensors as an array library's own, without a copy."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from kvgate import abi
from kvgate.call import Call, Tensor


class Arrays(Protocol):
    kind: type  # Of its arrays.

    def view(self, tensor: Tensor) -> Any: ...

    def describe(self, array: Any) -> Tensor: ...

    def place(self, tensor: Tensor) -> object:
        """Where the library believes that the tensor lies."""

    def queueing(self, call: Call, host: abi.Host) -> AbstractContextManager[None]:
        """In this block the library's work follows what is in the call's stream."""
