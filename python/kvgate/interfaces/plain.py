"""Makes a kernel of a function that has an engine's signature."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kvgate import definition
from kvgate.call import Call
from kvgate.callbacks import Function, Misuse
from kvgate.interfaces.interface import Fit, Interface
from kvgate.interfaces.known import FLASHINFER_BENCH, INTERFACES

# The constant axes of a flashinfer-bench definition, and kvgate's names for them.
DEFINED_AXES = {
    "num_qo_heads": "heads",
    "num_kv_heads": "kv_heads",
    "head_dim": "dim",
    "page_size": "page",
}


def read_definition(path: Path) -> dict[str, str]:
    """The sizes that it fixes, as keys of a declaration."""
    try:
        document = json.loads(path.read_bytes())
        if document["op_type"] != "gqa_paged" or "qo_indptr" in document["inputs"]:
            raise Misuse(
                f"{path} is not a definition of paged GQA decode, the only kind that --like takes"
            )
        axes = document["axes"]
        return {f"only.{own}": str(axes[name]["value"]) for name, own in DEFINED_AXES.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Misuse(f"cannot read {path} as a flashinfer-bench definition: {error!r}") from None


def choose(signature: inspect.Signature, like: str) -> tuple[Interface, Fit]:
    if like and like not in INTERFACES:
        raise Misuse(f"there is no interface {like!r}, only {', '.join(INTERFACES)}")
    fits = [(one, one.fit(signature)) for one in INTERFACES.values() if like in ("", one.name)]
    interface, fit = min(fits, key=lambda pair: (pair[1].faults, -len(pair[1].arguments)))
    if fit.faults:
        which = (
            f"does not fit {like}"
            if like
            else f"fits no interface. The nearest is {interface.name}"
        )
        raise Misuse(f"its signature {which}: {interface.differences(fit)}")
    return interface, fit


class PlainKernel:
    def __init__(self, function: Function, interface: Interface, fit: Fit) -> None:
        self._function, self._interface, self._fit = function, interface, fit
        self._parameters = inspect.signature(function).parameters

    def setup(self, like: str = "", features: str = "") -> None:
        """Both were read when the kernel was defined."""

    def query(self, call: Call) -> None:
        self._interface.query(call, self._fit)

    def plan(self, call: Call) -> None:
        self._interface.plan(call)

    def run(self, call: Call, **given: Any) -> None:
        given["call"] = call
        arguments = {}
        for name, one in self._fit.arguments.items():
            unused = one.optional and call.features.isdisjoint(one.features.split())
            if not unused or self._parameters[name].default is inspect.Parameter.empty:
                arguments[name] = one.value(given)
        try:
            result = self._function(**arguments)
        except NotImplementedError as error:
            raise definition.Unsupported(str(error) or "it raised NotImplementedError") from None
        returned = result if isinstance(result, tuple | list) else (result,)
        for (name, view), array in zip(self._interface.outputs.items(), returned, strict=False):
            if array is not None and name in given:
                self._deliver(name, array, view(given[name]))

    @staticmethod
    def _deliver(name: str, array: Any, to: Any) -> None:
        got = tuple(getattr(array, "shape", ())), getattr(array, "dtype", type(array))
        if got != (tuple(to.shape), to.dtype):
            raise Misuse(
                f"it returned {name} as {got[1]} {got[0]}; "
                f"the interface has {to.dtype} {tuple(to.shape)}"
            )
        if array.data_ptr() != to.data_ptr():
            to.copy_(array)


def define(function: Function, name: str, options: Mapping[str, str]) -> None:
    like = options.get("like", "")
    sizes = read_definition(Path(like)) if like.endswith(".json") else {}
    interface, fit = choose(inspect.signature(function), FLASHINFER_BENCH.name if sizes else like)
    features = interface.features.split() + options.get("features", "").split("+")
    declaration = {**interface.declaration, **sizes}
    for one in fit.arguments.values():
        features += one.features.split()
        declaration |= one.declaration

    class Kernel(PlainKernel):
        def __init__(self) -> None:
            super().__init__(function, interface, fit)

    definition.kernel(
        interface.operator,
        device="cpu,cuda",
        features=[feature for feature in dict.fromkeys(features) if feature],
        declaration=declaration,
        name=name,
        version=f"like {interface.name}",
    )(Kernel)
