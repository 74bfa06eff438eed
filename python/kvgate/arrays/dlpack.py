"""A DLPack capsule for memory that the harness owns."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

from kvgate import abi
from kvgate.call import Tensor

DEVICE_TYPES = {"cpu": 1, "cuda": 2}
SIGNED_INTEGER = 0
CAPSULE_NAME = b"dltensor"  # A capsule keeps the pointer, not a copy.


class ManagedTensor(ctypes.Structure):
    """DLManagedTensor, followed by the two arrays that it points to."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("shape_values", c_int64 * abi.MAX_RANK),
        ("stride_values", c_int64 * abi.MAX_RANK),
    )


_libc = ctypes.CDLL(None)
_calloc = ctypes.CFUNCTYPE(c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _libc))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def capsule(tensor: Tensor, ordinal: int) -> object:
    """The elements appear as integers of their width, which every version of DLPack has.

    The consumer frees the descriptor, with no call into Python, whenever it drops the tensor.
    """
    address = _calloc(1, ctypes.sizeof(ManagedTensor))
    managed = ManagedTensor.from_address(address)
    managed.data = tensor.address
    managed.device_type = DEVICE_TYPES[tensor.device_type]
    managed.device_id = ordinal
    managed.ndim = len(tensor.shape)
    managed.code, managed.bits, managed.lanes = SIGNED_INTEGER, 8 * tensor.element_bytes, 1
    managed.shape_values[: managed.ndim] = tensor.shape
    managed.stride_values[: managed.ndim] = tensor.strides
    managed.shape = ctypes.addressof(managed.shape_values)
    managed.strides = ctypes.addressof(managed.stride_values)
    managed.deleter = ctypes.cast(_libc.free, c_void_p)
    return _new_capsule(address, CAPSULE_NAME, None)
