"""A case's tensors as NumPy arrays, and the harness's judgement of what is written to them."""

import ast
import ctypes
import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES = {
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3_fnuz": ml_dtypes.float8_e4m3fnuz,
    "int32": np.int32,
    "int64": np.int64,
    "uint8": np.uint8,
}


class InvalidCaseError(Exception):
    pass


@functools.cache
def bridge() -> ctypes.CDLL:
    build = Path(os.environ.get("KVGATE_BUILD", Path(__file__).parents[2] / "build"))
    library = ctypes.CDLL(str(build / "tests/operator_bridge.so"))
    library.open_case.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_double]
    library.open_case.restype = library.judge_case.restype = ctypes.c_char_p
    return library


class Judgement(NamedTuple):
    share: float
    kind: str
    cause: str
    message: str
    digests: list[int]


@dataclass
class Call:
    """Its arrays are valid until the next call is opened."""

    op: str
    tensors: dict[str, Array]
    scalars: dict[str, Any]
    features: list[str]
    declared: dict[str, str]

    def judge(self) -> Judgement:
        return Judgement(*ast.literal_eval(bridge().judge_case().decode()))


def _view(dtype: str, shape: list[int], strides: list[int], address: int, size: int) -> Array:
    memory = (ctypes.c_uint8 * size).from_address(address)
    item = np.dtype(DTYPES[dtype])
    return np.ndarray(shape, item, memory, strides=[item.itemsize * step for step in strides])


def open_call(case: str, declaration: str = "", max_flops: float = math.inf) -> Call:
    reply = bridge().open_case(case.encode(), declaration.encode(), max_flops)
    described = ast.literal_eval(reply.decode())
    if isinstance(described, str):
        raise InvalidCaseError(described)
    tensors, scalars, features = described
    return Call(
        case.partition("/")[0],
        {name: _view(*tensor) for name, tensor in tensors.items()},
        scalars,
        features,
        dict(pair.split("=") for pair in declaration.split(",") if pair),
    )
