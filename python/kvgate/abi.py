"""include/kvgate/kernel.h and operator.h, for ctypes. A test compares the two layouts."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
)

INTERFACE_VERSION = 1
MAX_RANK = 8
OK, UNSUPPORTED, REFUSED, FAILED, CANNOT_RUN = range(5)

# Each in the order of its enum. NumPy with ml_dtypes and PyTorch both use these dtype names.
DEVICE_TYPES = ("cpu", "cuda", "plugin")
STEPS = ("reference", "before", "after")
SCALAR_FIELDS = ("integer", "real", "text")
DTYPE_BYTES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float8_e4m3fnuz": 1,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
}
DTYPES = tuple(DTYPE_BYTES)


class Tensor(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("data", c_void_p),
        ("host_data", c_void_p),
        ("dtype", c_int32),
        ("device_type", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class Scalar(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("type", c_int32),
        ("integer", c_int64),
        ("real", c_double),
        ("text", c_char_p),
    )


class Host(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("context", c_void_p),
        ("allocate", c_void_p),
        ("free", c_void_p),
        ("copy", c_void_p),
        ("current_device", c_void_p),
        ("set_current_device", c_void_p),
        ("side_stream", c_void_p),
        ("enqueue", c_void_p),
        ("record_event", c_void_p),
        ("wait_event", c_void_p),
        ("synchronize", CFUNCTYPE(c_int32, c_void_p, c_void_p)),
        ("return_output", CFUNCTYPE(c_int32, c_void_p, POINTER(Tensor))),
    )


class Call(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("op", c_char_p),
        ("features", c_char_p),
        ("tensors", POINTER(POINTER(Tensor))),
        ("tensor_count", c_size_t),
        ("scalars", POINTER(POINTER(Scalar))),
        ("scalar_count", c_size_t),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("host", POINTER(Host)),
        ("outputs", c_char_p),
    )


class Reply(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("message", c_char_p),
        ("argument", c_char_p),
        ("declaration", c_char_p),
        ("workspace_bytes", c_size_t),
    )


Setup = CFUNCTYPE(c_int32, c_void_p, c_char_p, POINTER(Host), c_void_p, POINTER(Reply))
Step = CFUNCTYPE(c_int32, c_void_p, POINTER(Call), POINTER(Reply))


class Kernel(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("op", c_char_p),
        ("device_type", c_int32),
        ("version", c_char_p),
        ("features", c_char_p),
        ("declaration", c_char_p),
        ("context", c_void_p),
        ("setup", Setup),
        ("teardown", c_void_p),
        ("query", Step),
        ("plan", Step),
        ("run", Step),
    )


class Library(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("interface_version", c_int32),
        ("kernels", POINTER(POINTER(Kernel))),
        ("kernel_count", c_size_t),
        ("header_revision", c_int32),
    )


class Array(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("values", POINTER(c_double)),
        ("bounds", POINTER(c_double)),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
    )


class ReferenceCall(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("step", c_int32),
        ("single", c_int32),
        ("arrays", POINTER(POINTER(Array))),
        ("array_count", c_size_t),
        ("scalars", POINTER(POINTER(Scalar))),
        ("scalar_count", c_size_t),
    )


Reference = CFUNCTYPE(c_int32, c_void_p, POINTER(ReferenceCall), POINTER(Reply))


class Operator(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("description", c_char_p),
        ("context", c_void_p),
        ("reference", Reference),
    )


class OperatorLibrary(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("interface_version", c_int32),
        ("operators", POINTER(POINTER(Operator))),
        ("operator_count", c_size_t),
    )
