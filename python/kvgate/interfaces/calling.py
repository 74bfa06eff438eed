"""One call of a function as an interface makes it, for plain functions and adapters alike."""

import inspect
from typing import Any

import torch

from kvgate.arrays import side_streams
from kvgate.call import Call
from kvgate.callbacks import Function, Misuse, require_plain_array
from kvgate.definition import require
from kvgate.interfaces.interface import Fit, Given, Interface
from kvgate.interfaces.known import INTERFACES
from kvgate.repro import witness


def interface_named(name: str) -> Interface:
    if name not in INTERFACES:
        raise Misuse(f"there is no interface {name!r}, only {', '.join(INTERFACES)}")
    return INTERFACES[name]


def arguments_of(fit: Fit, given: Given) -> dict[str, Any]:
    used = given["call"].features
    return {
        name: one.value(given)
        for name, one in fit.arguments.items()
        if not (one.optional and name in fit.defaulted and used.isdisjoint(one.features.split()))
    }


def outputs_of(interface: Interface, given: Given) -> dict[str, torch.Tensor]:
    """As the function sees them."""
    return {name: view(given[name]) for name, view in interface.outputs.items() if name in given}


def deliver(result: Any, interface: Interface, given: Given) -> dict[str, torch.Tensor]:
    """Copies what the function has returned into the call's outputs, or else gives it back."""
    returned = result if isinstance(result, tuple | list) else (result,)
    kept = {}
    for (name, to), array in zip(outputs_of(interface, given).items(), returned, strict=False):
        if array is None:
            continue
        require_plain_array(name, array, torch.Tensor)
        if (array.shape, array.dtype) != (to.shape, to.dtype):
            raise Misuse(
                f"it returned {name} as {array.dtype} {tuple(array.shape)}; "
                f"the interface has {to.dtype} {tuple(to.shape)}"
            )
        if side_streams.held_back():
            # The harness looks whether it changes later, which a copy would hide. An interface's
            # view either joins the first two axes or is its own inverse.
            joined = array.ndim < given[name].ndim
            view = interface.outputs[name]
            kept[name] = array.unflatten(0, given[name].shape[:2]) if joined else view(array)
        elif array.data_ptr() != to.data_ptr():
            to.copy_(array)
    return kept


def _require_taken(interface: Interface, fit: Fit, call: Call) -> None:
    taken = {one.features for one in fit.arguments.values()}
    for one in interface.arguments:
        lost = one.optional and one.features in call.features - taken
        require(not lost, f"the function takes no {one.names.split()[0]}")


def call_like(like: str, function: Function, call: Call, /, **more: Any) -> dict[str, torch.Tensor]:
    interface = interface_named(like)
    fit = interface.fit(inspect.signature(function))
    _require_taken(interface, fit, call)
    tensors = {name: call.view(tensor) for name, tensor in call.tensors.items()}
    given = {**tensors, **call.scalars, "call": call}
    arguments = arguments_of(fit, given) | more
    if witness.is_asked_for():
        from kvgate.repro.plain_call import source_of

        source = source_of(call, function.__name__, arguments, outputs_of(interface, given))
        witness.note(call=source, function=(function.__module__, function.__name__))
    return deliver(function(**arguments), interface, given)
