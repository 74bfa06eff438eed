"""Mends what makes Triton's interpreter fail on a kernel that is right."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from triton import language as tl
from triton.runtime import autotuner, interpreter


def follow_aliases() -> None:
    """The interpreter replaces tl.exp while it runs, which a module's `exp = tl.exp` would miss."""
    builtins = {
        id(value): name
        for name, value in vars(tl).items()
        if getattr(value, "__triton_builtin__", False)
    }

    def late(name: str) -> Callable[..., object]:
        return lambda *arguments, **named: getattr(tl, name)(*arguments, **named)

    for package, module in list(sys.modules.items()):
        if package.partition(".")[0] != "triton" and isinstance(module, ModuleType):
            own = vars(module)
            own |= {key: late(builtins[id(one)]) for key, one in own.items() if id(one) in builtins}


def keep_comparisons_boolean() -> None:
    """It gives a comparison its operands' type, so that a broadcast one is no mask."""
    usual = interpreter.InterpreterBuilder.binary_op

    def binary_op(builder: Any, *arguments: Any) -> Any:
        result = usual(builder, *arguments)
        is_truth = result.data.dtype == bool
        return interpreter.TensorHandle(result.data, tl.int1) if is_truth else result

    interpreter.InterpreterBuilder.binary_op = binary_op


def count_by_scalars() -> None:
    """Triton 3.6 calls `int` on an array of one element, which newer NumPy refuses."""
    usual = interpreter._patch_lang_tensor

    def patch(tensor: Any, *scope: Any) -> None:
        usual(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patch


def install() -> None:
    """After the kernel's modules are imported."""
    follow_aliases()
    keep_comparisons_boolean()
    count_by_scalars()
    # The tensors are on the host already. Copying them would touch every page, and hide the guards.
    interpreter.GridExecutor._init_args_hst = lambda self, arguments, named: (arguments, named)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    # There is nothing to time, so the first configuration wins.
    autotuner.Autotuner._bench = lambda *_, **__: [0.0] * 3
