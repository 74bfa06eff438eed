"""The source of a decorated kernel that calls a plain function as this one call does."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

import torch

from kvgate.call import Call

TEMPLATE = """
import importlib
import torch
import kvgate


@kvgate.kernel({operator!r})
def repro_kernel(**given):
    def view(name, offset, shape, strides, dtype=None):
        whole = given[name].new_empty(0, dtype=dtype).set_(given[name].untyped_storage())
        start = given[name].data_ptr() + offset - whole.data_ptr()
        return whole.as_strided(shape, strides, start // whole.itemsize)

    device = given["q"].device
    function = {function}
    result = function(
        {arguments}
    )
    outputs = [{outputs}]
    for array, output in zip(result if isinstance(result, (tuple, list)) else [result], outputs):
        if array is not None:
            output.copy_(array)
"""


def _expression(value: Any, call: Call) -> str:
    if isinstance(value, Enum):
        kind = type(value)
        return f"importlib.import_module({kind.__module__!r}).{kind.__qualname__}.{value.name}"
    if not isinstance(value, torch.Tensor):
        return repr(value)
    shape = tuple(value.shape)
    # Tensors may interleave, as K and V do, so the one that starts nearest is meant.
    for name, one in sorted(call.tensors.items(), key=lambda item: -item[1].address):
        offset = value.data_ptr() - one.address
        if 0 <= offset < one.span:
            other = f", {value.dtype}" * (str(value.dtype) != f"torch.{one.dtype}")
            return f"view({name!r}, {offset}, {shape}, {value.stride()}{other})"
    if value.is_floating_point():  # Scratch.
        return f"torch.empty({shape}, dtype={value.dtype}, device=device)"
    return f"torch.tensor({value.tolist()}, dtype={value.dtype}, device=device)"


def keywords(values: Mapping[str, Any], call: Call, copies: bool = False) -> list[str]:
    return [
        f"{key}={_expression(value, call)}"
        + ".contiguous()" * (copies and isinstance(value, torch.Tensor))
        for key, value in values.items()
    ]


def source_of(
    call: Call,
    function: str,
    arguments: Mapping[str, Any],
    outputs: Mapping[str, Any],
    copies: bool = False,
) -> str:
    """`function` is an expression."""
    return TEMPLATE.format(
        operator=call.operator,
        function=function,
        arguments=",\n        ".join(keywords(arguments, call, copies)),
        outputs=", ".join(_expression(output, call) for output in outputs.values()),
    )
