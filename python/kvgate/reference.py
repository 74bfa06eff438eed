"""One Python operator behind the C interface."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvgate import abi
from kvgate.call import read_scalars
from kvgate.callbacks import Misuse, describe_error, pick
from kvgate.operators import Bounded, OperatorDefinition


def _view(pointer: Any, raw: abi.Array) -> NDArray[np.float64]:
    shape = tuple(raw.shape[: raw.rank])
    return np.zeros(shape) if 0 in shape else np.ctypeslib.as_array(pointer, shape)


def _fitting(name: str, what: str, value: Any, shape: tuple[int, ...]) -> Any:
    array = np.asanyarray(value.detach().double().cpu() if hasattr(value, "detach") else value)
    if array.shape != shape and (what == "value" or array.ndim > 0):
        raise Misuse(
            f"it gave {name} a {what} of the shape {list(array.shape)}, "
            f"and the description says {list(shape)}"
        )
    return array


class ReferenceBinding:
    def __init__(self, definition: OperatorDefinition) -> None:
        self._definition = definition
        self._message = b""
        self.native = abi.Operator(
            size=ctypes.sizeof(abi.Operator),
            description=definition.json().encode(),
            reference=abi.Reference(lambda _, call, reply: self._answer(call[0], reply[0])),
        )

    def _answer(self, call: abi.ReferenceCall, reply: abi.Reply) -> int:
        try:
            with np.errstate(all="ignore"):
                self._run(call)
        except BaseException as error:  # Nothing can cross the harness's frames.
            message = str(error) if isinstance(error, Misuse) else describe_error(error)
            reply.message = self._message = message.encode(errors="replace")
            return abi.FAILED
        return abi.OK

    def _argument(self, raw: abi.Array, single: bool) -> Any:
        floats = np.float32 if single else np.float64
        array = _view(raw.values, raw).astype(
            np.int64 if "int" in abi.DTYPES[raw.dtype] else floats
        )
        return (
            __import__("torch").from_numpy(array) if self._definition.arrays == "torch" else array
        )

    def _run(self, call: abi.ReferenceCall) -> None:
        raws = {
            raw.name.decode(): raw for raw in (call.arrays[i][0] for i in range(call.array_count))
        }
        tensors = self._definition.description.get("tensors", {})
        outputs = {name for name, tensor in tensors.items() if tensor.fields["role"] == "output"}
        given = {n: self._argument(raw, call.single) for n, raw in raws.items() if n not in outputs}
        step = self._definition.steps[abi.STEPS[call.step]]
        result = step(**pick(step, {**given, **read_scalars(call)}))

        written = [name for name, raw in raws.items() if raw.bounds]
        if not isinstance(result, Mapping):
            values = result if isinstance(result, tuple) else () if result is None else (result,)
            # Any state that it leaves out, it has changed in place.
            names = written if len(values) == len(written) else [n for n in written if n in outputs]
            if len(values) != len(names):
                raise Misuse(f"it returned {len(values)} values for {', '.join(written)}")
            result = dict(zip(names, values, strict=True))
        for name in result.keys() - set(written):
            raise Misuse(f"it returned {name}, which is no output or state of the description")
        for name in written:
            if name in outputs and name not in result:
                raise Misuse(f"it did not return {name}")
            self._store(name, raws[name], result.get(name, given.get(name)))

    def _store(self, name: str, raw: abi.Array, answer: Any) -> None:
        values, bounds = _view(raw.values, raw), _view(raw.bounds, raw)
        stated = self._definition.description.get("bound") == "stated"
        if isinstance(answer, Bounded):
            if not stated:
                raise Misuse(f'it returned {name} as Bounded, which needs bound="stated"')
            bounds[...] = _fitting(name, "bound", answer.bound, values.shape)
            answer = answer.value
        elif stated and "int" not in abi.DTYPES[raw.dtype]:
            raise Misuse(f'with bound="stated" it must return {name} as Bounded(value, bound)')
        array = _fitting(name, "value", answer, values.shape)
        values[...] = np.ma.filled(array, 0)
        bounds[np.ma.getmaskarray(array)] = np.inf
