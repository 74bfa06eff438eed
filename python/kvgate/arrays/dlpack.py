"""A DLPack capsule for memory that the harness owns."""

import ctypes
from ctypes import c_char_p, c_void_p

from kvgate import native
from kvgate.call import Tensor

CAPSULE_NAME = b"dltensor"  # A capsule keeps the pointer, not a copy.

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def capsule(tensor: Tensor, ordinal: int) -> object:
    """The elements appear as integers of their width, which every version of DLPack has."""
    describe = native.harness().kvgate_to_dlpack
    describe.restype = c_void_p
    return _new_capsule(describe(ctypes.byref(tensor.write("")), ordinal), CAPSULE_NAME, None)
