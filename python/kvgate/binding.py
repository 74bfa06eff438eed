"""One Python kernel behind the C interface."""

import bdb
import ctypes
import os
import pdb
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cache
from typing import Any

from kvgate import abi, guard, timers
from kvgate.arrays import Arrays
from kvgate.call import Call, Tensor
from kvgate.callbacks import (
    Function,
    Misuse,
    describe_error,
    is_version_mismatch,
    pick,
    require_plain_array,
)
from kvgate.definition import Declaration, Definition, Needs, Refusal, Unsupported, require
from kvgate.interpreter import needs_gpu, why_not_interpretable
from kvgate.native import compiling
from kvgate.repro import witness


@cache
def _open_arrays(library: str, device: str) -> Arrays:
    if library == "numpy":
        from kvgate.arrays.numpy_arrays import NumpyArrays

        return NumpyArrays()
    from kvgate.arrays.torch_arrays import TorchOnCpu, TorchOnCuda

    return TorchOnCuda() if device == "cuda" else TorchOnCpu()


def _declaration_text(declaration: Declaration) -> bytes:
    return ",".join(f"{key}={value}" for key, value in declaration.items()).encode()


class Binding:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._steps: dict[str, Function | None] = {}
        # The harness reads these after the call that made them has returned.
        self._strings: dict[str, bytes] = {}
        # By workspace, since a check may run several launches before it collects their outputs.
        self._returned: dict[int, object] = {}
        self._has_run = False
        self.native = abi.Kernel(
            size=ctypes.sizeof(abi.Kernel),
            name=definition.name.encode(),
            op=definition.operator.encode(),
            device_type=abi.DEVICE_TYPES.index(definition.device),
            version=definition.version.encode(),
            features=",".join(definition.features).encode(),
            declaration=_declaration_text(definition.declaration),
            setup=abi.Setup(
                lambda _kernel, options, _host, _state, reply: self._answer(
                    self._setup, options or b"", reply.contents
                )
            ),
            query=self._step(self._query),
            plan=self._step(self._plan),
            run=self._step(self._run),
        )

    def _step(self, body: Callable[[abi.Call], Needs | None]) -> object:
        return abi.Step(lambda _, call, reply: self._answer(body, call.contents, reply.contents))

    def _answer(self, body: Function, argument: object, reply: abi.Reply) -> int:
        """Turns what `body` returns or raises into a status and a reply."""
        status, texts = abi.OK, {}
        try:
            if needs := body(argument):
                reply.workspace_bytes = needs.workspace_bytes
                texts["declaration"] = _declaration_text(needs.declaration).decode()
        except Unsupported as error:
            status, texts = abi.UNSUPPORTED, {"message": str(error)}
        except Refusal as error:
            status, texts = abi.REFUSED, {"message": str(error), "argument": error.argument}
        except Misuse as error:
            status, texts = abi.FAILED, {"message": str(error)}
        except BaseException as error:  # Even sys.exit() cannot cross the harness's frames.
            status, texts = abi.FAILED, {"message": describe_error(error)}
            if os.environ.get("KVGATE_DEBUGGER") == "pdb" and not isinstance(error, bdb.BdbQuit):
                print(texts["message"])
                pdb.post_mortem(error.__traceback__)
            elif isinstance(error, bdb.BdbQuit):
                message = "it stopped at a breakpoint; to stay there, give one case and --debug pdb"
                status, texts = abi.CANNOT_RUN, {"message": message}
            elif is_version_mismatch(error):
                library = f"{self._definition.name} {self._definition.version}".strip()
                message = f"kvgate's adapter does not fit this version of {library}: {error}"
                status, texts = abi.CANNOT_RUN, {"message": message}
            elif self._definition.interpreted and (why := why_not_interpretable(error)):
                status, texts = abi.CANNOT_RUN, {"message": why}
            elif self._definition.device == "cpu" and needs_gpu(error):
                hint = "`kvgate check --device cpu` interprets a Triton kernel"
                status, texts = abi.CANNOT_RUN, {"message": f"it needs a GPU ({error}); {hint}"}
        self._strings = {key: text.encode(errors="replace") for key, text in texts.items()}
        for key, text in self._strings.items():
            setattr(reply, key, text)
        return status

    def _setup(self, given: bytes) -> None:
        definition = self._definition
        self._arrays = _open_arrays(definition.arrays, definition.device)
        self._steps = {"setup": None, "query": definition.query, "plan": None}
        if isinstance(definition.target, type):
            instance = definition.target()
            self._steps = {step: getattr(instance, step, f) for step, f in self._steps.items()}
            self._steps["run"] = instance.run
        else:
            self._steps["run"] = definition.target

        options = dict(item.partition("=")[::2] for item in given.decode().split(",") if item)
        setup = self._steps["setup"] or (lambda: None)
        accepted = pick(setup, options)
        for key in options.keys() - accepted.keys():
            raise Refusal(key, "the kernel has no such option")
        witness.note(arrays=definition.arrays, options=options)
        setup(**accepted)

    def _query(self, raw: abi.Call) -> Needs | None:
        self._returned = dict(list(self._returned.items())[-1:])
        guard.settle()
        if (query := self._steps["query"]) is None:
            return None
        call = Call(raw, self._arrays.view)
        needs = query(**pick(query, {**call.tensors, **call.scalars, "call": call}))
        if not isinstance(needs, Needs | None):
            raise Misuse(
                f"query returned {needs!r}; it must return None or kvgate.Needs, "
                "and decline a case with kvgate.require(condition, reason)"
            )
        return needs

    def _plan(self, raw: abi.Call) -> None:
        timers.require_unpatched()
        if (plan := self._steps["plan"]) is not None:
            self._invoke(plan, Call(raw, self._arrays.view), raw.host.contents)

    def _run(self, raw: abi.Call) -> None:
        call, host = Call(raw, self._arrays.view), raw.host.contents
        tensors = [tensor for tensor in call.tensors.values() if tensor.address]
        require(
            len({tensor.device for tensor in tensors})
            <= len({self._arrays.place(tensor) for tensor in tensors}),
            f"{self._definition.arrays} cannot tell these logical devices apart",
        )
        # PyTorch and Triton import and build much at a first launch. A hang on cuda shows later.
        first = self._definition.device == "cuda" and not self._has_run
        self._has_run = True
        with compiling() if first or self._definition.interpreted else nullcontext():
            result = self._invoke(self._steps["run"], call, host)
        # Dropped only now, so that the new outputs cannot have inherited the old ones' values.
        self._returned.pop(call.workspace.address, None)
        self._returned[call.workspace.address] = result
        for name, array in _name_outputs(result, call).items():
            host.return_output(host.context, self._describe(name, array, call).write(name))

    def _invoke(self, function: Any, call: Call, host: abi.Host) -> object:
        offered = {**call.tensors, **call.scalars, "workspace": call.workspace, "call": call}
        arguments = pick(function, offered)
        for name, value in arguments.items():
            if isinstance(value, Tensor) and value.address:
                arguments[name] = self._arrays.view(value)
        with self._arrays.queueing(call, host):
            return function(**arguments)

    def _describe(self, name: str, array: object, call: Call) -> Tensor:
        require_plain_array(name, array, self._arrays.kind)
        tensor = self._arrays.describe(array)
        if name not in call.tensors:
            raise Misuse(
                f'it returned {name}, which the call lacks; for lse, add "lse" to features'
            )
        wanted = call.tensors[name]
        for what in ("dtype", "shape", "device_type"):
            if getattr(tensor, what) != getattr(wanted, what):
                raise Misuse(
                    f"it returned {name} with the {what} {getattr(tensor, what)}; "
                    f"it must be {getattr(wanted, what)}"
                )
        return tensor


def _name_outputs(result: object, call: Call) -> Mapping[str, object]:
    if isinstance(result, Mapping):
        return result
    if result is None:
        return {}
    arrays = result if isinstance(result, tuple | list) else (result,)
    if any(array is not None for array in arrays[len(call.outputs) :]):
        advice = '; for lse, add "lse" to features' if len(arrays) == 2 else ""
        names = ", ".join(call.outputs) or "none"
        raise Misuse(
            f"it returned {len(arrays)} values, and the call's outputs are {names}{advice}"
        )
    named = zip(call.outputs, arrays, strict=False)
    return {name: array for name, array in named if array is not None}
