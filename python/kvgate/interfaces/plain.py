"""Makes a kernel of a function that has an engine's signature, or of a class of such functions."""

import inspect
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kvgate import definition
from kvgate.call import Call
from kvgate.callbacks import Function, Misuse
from kvgate.interfaces.calling import arguments_of, deliver, interface_named, outputs_of
from kvgate.interfaces.flashinfer_bench import read_definition
from kvgate.interfaces.interface import Fit, Given, Interface
from kvgate.interfaces.known import INTERFACES
from kvgate.native import compiling
from kvgate.repro import witness

# A Python loop over more takes so long that it would count as a hang.
MOST_TIMED_REQUESTS = 4096
MOST_COPIED_BYTES = 1 << 31  # A pool of `huge` is larger, and most of it is not mapped.


@dataclass(frozen=True)
class Match:
    interface: Interface
    call: Fit
    constructor: Fit  # Empty for a function.


def signature_of(target: Function) -> inspect.Signature:
    """That of a class is the one with which its instances are called."""
    if isinstance(target, torch.nn.Module):
        return inspect.signature(target.forward)
    if not isinstance(target, type):
        return inspect.signature(target)
    method = next((name for name in ("forward", "__call__") if name in dir(target)), None)
    if method is None:
        raise Misuse(f"the class {target.__name__} has neither forward nor __call__")
    signature = inspect.signature(getattr(target, method))
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def choose(target: Function, like: str) -> Match:
    is_class = isinstance(target, type)
    signature = signature_of(target)
    constructor = inspect.signature(target) if is_class else inspect.Signature()
    proposed = [one for one in INTERFACES.values() if is_class or not one.for_classes]
    best = min(
        (
            Match(one, one.fit(signature), one.fit_constructor(constructor))
            for one in ([interface_named(like)] if like else proposed)
        ),
        key=lambda one: (one.call.faults + one.constructor.faults, -len(one.call.arguments)),
    )
    interface = best.interface
    which = (
        f"does not fit {like}" if like else f"fits no interface. The nearest is {interface.name}"
    )
    for what, fit in (("signature", best.call), ("constructor", best.constructor)):
        if fit.faults:
            raise Misuse(f"its {what} {which}: {interface.differences(fit)}")
    return best


class PlainKernel:
    def __init__(self, target: Function, match: Match, copies: bool) -> None:
        self._target, self._match, self._interface = target, match, match.interface
        self._copies = copies
        self._planned: Given = {}
        self._instance: tuple[object, Function] = None, target

    def setup(self, like: str = "", features: str = "", arguments: str = "") -> None:
        """These were read when the kernel was defined."""

    def query(self, call: Call) -> definition.Needs:
        self._interface.query(call, self._match.call)
        fits = not self._copies or all(t.span < MOST_COPIED_BYTES for t in call.tensors.values())
        definition.require(fits, "a tensor is too large to copy")
        return definition.Needs(declaration=self._interface.declares(call))

    def plan(self, call: Call) -> None:
        self._planned = self._interface.plan(call) or {}

    def run(self, call: Call, **given: Any) -> dict[str, torch.Tensor]:
        given |= {"call": call, **self._planned}
        settings = arguments_of(self._match.constructor, given)
        arguments = arguments_of(self._match.call, given)
        if witness.is_asked_for():
            self._note_call(given, settings, arguments)
        if self._copies:
            arguments = {
                name: value.contiguous() if isinstance(value, torch.Tensor) else value
                for name, value in arguments.items()
            }
        try:
            looping = max(given["q"].shape[:2]) > MOST_TIMED_REQUESTS
            with compiling() if looping else nullcontext():
                result = self._function(settings, given["q"].device)(**arguments)
        except NotImplementedError as error:
            raise definition.Unsupported(str(error) or "it raised NotImplementedError") from None
        return deliver(result, self._interface, given)

    def _function(self, settings: dict[str, Any], device: torch.device) -> Function:
        """A class is made anew when its constructor's arguments change."""
        if isinstance(self._target, type) and self._instance[0] != (settings, device):
            made = self._target(**settings)
            made = made.to(device) if isinstance(made, torch.nn.Module) else made
            self._instance = (settings, device), made
        return self._instance[1]

    def _note_call(self, given: Given, settings: Given, arguments: Given) -> None:
        from kvgate.repro.plain_call import keywords, source_of

        call, function = given["call"], os.environ["KVGATE_KERNEL_NAME"]
        if isinstance(self._target, type):
            function += f"({', '.join(keywords(settings, call))})"
            function += ".to(device)" * issubclass(self._target, torch.nn.Module)
        outputs = outputs_of(self._interface, given)
        witness.note(call=source_of(call, function, arguments, outputs, self._copies))


def define(target: Function, name: str, options: Mapping[str, str]) -> None:
    like = options.get("like", "")
    like, sizes = read_definition(Path(like)) if like.endswith(".json") else (like, {})
    match = choose(target, like)
    interface = match.interface
    passed = options.get("arguments", "views")
    if passed not in ("views", "copies"):
        raise Misuse(f"arguments: expected views or copies, got {passed!r}")
    copies = passed == "copies"
    features = interface.features.split() + options.get("features", "").split("+")
    declaration = {**interface.declaration, **sizes}
    for one in (*match.call.arguments.values(), *match.constructor.arguments.values()):
        features += one.features.split()
        declaration |= one.declaration

    class Kernel(PlainKernel):
        def __init__(self) -> None:
            super().__init__(target, match, copies)

    definition.kernel(
        interface.operator,
        device="cpu,cuda",
        features=[feature for feature in dict.fromkeys(features) if feature],
        declaration=declaration,
        name=name,
        version=f"like {interface.name}" + " (on copies)" * copies,
    )(Kernel)
