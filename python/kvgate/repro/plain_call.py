"""The source of a decorated kernel that calls a plain function as this one call does."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from kvgate.call import Call
from kvgate.callbacks import Function

TEMPLATE = """
import torch
import kvgate


@kvgate.kernel({operator!r}, name={name!r})
def repro_kernel(**given):
    def view(name, offset, shape, strides):
        return given[name].as_strided(shape, strides, given[name].storage_offset() + offset)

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
    if not isinstance(value, torch.Tensor):
        return repr(value)
    shape = tuple(value.shape)
    # Tensors may interleave, as K and V do, so the one that starts nearest is meant.
    for name, one in sorted(call.tensors.items(), key=lambda item: -item[1].address):
        offset = value.data_ptr() - one.address
        if 0 <= offset < one.span:
            return f"view({name!r}, {offset // one.element_bytes}, {shape}, {value.stride()})"
    if value.is_floating_point():  # Scratch.
        return f"torch.empty({shape}, dtype={value.dtype}, device=device)"
    return f"torch.tensor({value.tolist()}, dtype={value.dtype}, device=device)"


def source_of(
    call: Call,
    target: Function,
    settings: Mapping[str, Any],
    arguments: Mapping[str, Any],
    outputs: Mapping[str, Any],
    copies: bool,
) -> str:
    def keywords(values: Mapping[str, Any]) -> list[str]:
        return [
            f"{key}={_expression(value, call)}"
            + ".contiguous()" * (copies and isinstance(value, torch.Tensor))
            for key, value in values.items()
        ]

    function = name = os.environ["KVGATE_KERNEL_NAME"]
    if isinstance(target, type):
        function += f"({', '.join(keywords(settings))})"
        function += ".to(device)" * issubclass(target, torch.nn.Module)
    return TEMPLATE.format(
        operator=call.operator,
        name=name,
        function=function,
        arguments=",\n        ".join(keywords(arguments)),
        outputs=", ".join(_expression(output, call) for output in outputs.values()),
    )
