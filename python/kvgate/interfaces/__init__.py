"""The ways in which engines and libraries call a kernel, for functions that know no kvgate."""

from collections.abc import Callable
from typing import Any

from kvgate.call import Call


def call_like(like: str, function: Callable[..., Any], call: Call, /, **more: Any) -> Any:
    """In a kernel's `run`, which returns the result: calls `function` as this interface does.

    `more` adds to the interface's arguments, or replaces them.
    """
    from kvgate.interfaces import calling  # It imports PyTorch, which takes seconds.

    return calling.call_like(like, function, call, **more)
