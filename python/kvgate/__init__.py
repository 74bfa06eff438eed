"""Checks that LLM decode kernels are right, safe and fast. docs/python.md shows how to use it."""

from kvgate.call import Call, Tensor
from kvgate.definition import Needs, Refusal, Unsupported, installed_version, kernel, require
from kvgate.native import compiling

__all__ = [
    "Call",
    "Needs",
    "Refusal",
    "Tensor",
    "Unsupported",
    "compiling",
    "installed_version",
    "kernel",
    "require",
]
