"""Calls the kernel on the case, and says whether the bug shows."""

import base64
import dataclasses
import faulthandler
import hashlib
import inspect
import types
import zlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kvgate.repro.parts.on_cpu import repro_memory, repro_wait
    from kvgate.repro.parts.stand_in import StandIn
    from kvgate.repro.parts.with_numpy import REPRO_LIBRARY, repro_bytes, repro_on_host, repro_view


def repro_call(case: Any) -> dict[str, Any]:
    """Gives every tensor as the kernel leaves it."""

    def memory_with(data: bytes) -> Any:
        return repro_memory(data, case, REPRO_LIBRARY)

    def invoke(function: Any, offered: dict[str, Any]) -> Any:
        parameters = inspect.signature(function).parameters
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        return function(**{k: v for k, v in offered.items() if takes_all or k in parameters})

    buffers = [memory_with(zlib.decompress(base64.b85decode(text))) for text in case["buffers"]]
    fields = "buffer offset dtype shape strides element_bytes device"
    layout = dataclasses.make_dataclass("Layout", fields.split())

    def view(one: Any) -> Any:
        return repro_view(buffers[one.buffer], one.offset, one.dtype, one.shape, one.strides)

    shapes = {name: layout(*place, 0, 0) for name, place in case["tensors"].items()}
    tensors = {name: view(one) for name, one in shapes.items()}
    for name, tensor in tensors.items():
        shapes[name].element_bytes = tensor.itemsize
    call = types.SimpleNamespace(
        features=frozenset(case["features"]),
        scalars=case["scalars"],
        tensors=shapes,
        view=view,
        workspace=types.SimpleNamespace(device=0),
        on_host=lambda name: repro_on_host(tensors[name]),
    )
    kernel, given = next(
        (target, given)
        for operator, target, given in StandIn.kernels
        if (operator, given.get("name") or target.__name__) == case["kernel"]
    )
    kernel = kernel() if isinstance(kernel, type) else types.SimpleNamespace(run=kernel)
    invoke(getattr(kernel, "setup", lambda: None), case["options"])
    offered = {**shapes, **case["scalars"], "call": call}
    needs = invoke(getattr(kernel, "query", given.get("query") or (lambda: None)), offered)
    fill = b"\0" if case["zeroed_workspace"] else b"\xff"
    size = getattr(needs, "workspace_bytes", 0)
    offered["workspace"] = memory_with(fill * (size // -256 * -256 or 256))[:size]

    print("calling the kernel", flush=True)
    faulthandler.enable()
    faulthandler.dump_traceback_later(case["seconds"], exit=True)
    if hasattr(kernel, "plan"):
        invoke(kernel.plan, offered | {name: tensors[name] for name in case["planned"]})
    result = invoke(kernel.run, offered | tensors)
    repro_wait()
    faulthandler.cancel_dump_traceback_later()
    if not isinstance(result, dict):
        returned = result if isinstance(result, tuple | list) else [result]
        result = dict(zip(case["outputs"], returned, strict=False))
    return tensors | {name: array for name, array in result.items() if array is not None}


def repro_shows(case: Any) -> bool:
    tensors = repro_call(case)
    if "element" in case:
        name, index, expected, bound = case["element"]
        got, expected = float(tensors[name][index]), float(expected)
        print(f"{name}{list(index)} is {got:.7g}, expected {expected:.7g} within {bound:.2g}")
        return got != expected and not abs(got - expected) <= bound
    if "wrong_answer" in case:
        names, digest = case["wrong_answer"]
        found = hashlib.sha256(b"".join(repro_bytes(tensors[name]) for name in names)).hexdigest()
        print("the answer is" + " not" * (found != digest), "the wrong one that was recorded")
        return bool(found == digest)
    return False
