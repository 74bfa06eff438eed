"""python -m kvgate.worker FILE: serves that file's kernels to the kvgate that started it."""

import ctypes
import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from kvgate import abi, guard, interpreter, native, operators, paths, sources
from kvgate.binding import Binding
from kvgate.callbacks import Misuse, describe_error
from kvgate.definition import definitions
from kvgate.repro import witness

WORKER_SOCKET = 3


def guard_torch() -> None:
    """kvgate asks for this in `check` on cuda. It comes first, since an import may start CUDA."""
    if os.environ.get("KVGATE_GUARD_TORCH") != "1" or importlib.util.find_spec("torch") is None:
        return
    try:
        # What is allocated before the first call lives outside the harness, so it must never fault.
        guard.install(canaries=True)
    except guard.Unavailable as reason:
        print(f"kvgate: PyTorch's own tensors are not guarded: {reason}", file=sys.stderr)


def import_file(path: Path, name: str) -> ModuleType:
    if not path.is_absolute():
        return importlib.import_module(path.stem)
    # An adapter may share its library's name, so only a user's file sees its neighbours.
    if not paths.is_adapter(path):
        sys.path.insert(0, str(path.parent))
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
    spec.has_location = True
    sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules[name])
    return sys.modules[name]


def define_plain_function(module: ModuleType) -> None:
    """If the name after the colon is no kernel's, but a function's."""
    name = os.environ.get("KVGATE_KERNEL_NAME", "")
    function = getattr(module, name, None)
    if not callable(function) or any(
        one.name == name or one.target is function for one in definitions
    ):
        return
    from kvgate.interfaces import plain

    options = os.environ["KVGATE_KERNEL_OPTIONS"].split(",")
    plain.define(function, name, dict(option.partition("=")[::2] for option in options))


def load(path: Path) -> str | None:
    """Says why the file offers no kernels, if it does not."""
    try:
        files = [Path(file) for file in os.environ.get("KVGATE_OPERATORS", "").splitlines()]
        if path.suffix == ".py":
            guard_torch()
        for number, file in enumerate(files):
            if file.suffix == ".py" and not (path.exists() and file.samefile(path)):
                import_file(file, f"kvgate_operator_file_{number}")
        if path.suffix != ".py":
            return None
        # An adapter's library may have Triton kernels beside the ones that the adapter calls.
        willing = not paths.is_adapter(path) or os.environ.get("TRITON_INTERPRET") == "1"
        interprets = interpreter.is_asked_for() and willing
        if interprets:
            os.environ["TRITON_INTERPRET"] = "1"
        define_plain_function(import_file(path, witness.KERNEL_MODULE))
        if interprets:
            interpreter.offer_on_cpu()
    except Misuse as error:
        return str(error)
    except ModuleNotFoundError as error:
        return (
            f"{sys.executable} has no module {error.name}. Install it, or name an interpreter that "
            "has it: --kernel FILE,python=PATH"
        )
    except BaseException as error:
        return f"importing it failed:\n{describe_error(error).rstrip()}"
    if not definitions and not operators.definitions:
        name = os.environ.get("KVGATE_KERNEL_NAME")
        return (
            f"it has no function {name}"
            if name
            else (
                'it defines no kernel; put @kvgate.kernel("OPERATOR") on a function or a class, '
                "or name a plain function: --kernel FILE:FUNCTION"
            )
        )
    return None


def library_of(
    kind: type[ctypes.Structure], item: type[ctypes.Structure], natives: list[Any]
) -> Any:
    pointers = (ctypes.POINTER(item) * len(natives))(*map(ctypes.pointer, natives))
    return ctypes.pointer(kind(ctypes.sizeof(kind), abi.INTERFACE_VERSION, pointers, len(natives)))


def serve(harness: ctypes.CDLL, path: Path) -> int:
    if operators.definitions:
        from kvgate.reference import ReferenceBinding

        references = [ReferenceBinding(definition).native for definition in operators.definitions]
        offered = library_of(abi.OperatorLibrary, abi.Operator, references)
        harness.kvgate_add_operators(offered)
    if path.suffix == ".py":
        kernels = [Binding(definition).native for definition in definitions]
        return int(harness.kvgate_serve(library_of(abi.Library, abi.Kernel, kernels), None))
    # A compiled kernel of an operator whose reference is in Python.
    try:
        list_kernels = ctypes.CDLL(str(path)).kvgate_kernels
    except (OSError, AttributeError) as error:
        return int(harness.kvgate_serve(None, f"it is no kernel library: {error}".encode()))
    list_kernels.restype = ctypes.POINTER(abi.Library)
    return int(harness.kvgate_serve(list_kernels(), b"its kvgate_kernels() returned null"))


def main() -> int:
    harness = native.harness()
    if len(sys.argv) != 2 or not harness.kvgate_is_worker():
        print("this is started by `kvgate check --kernel FILE.py`", file=sys.stderr)
        return 2
    # A kernel's prints must not be lost with the process when it crashes.
    sys.stdout = sys.stderr
    # An interrupt from outside is no exception of the kernel's.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sources.watch(harness.kvgate_note_source)
    # At a segfault, kvgate reads the Python stack in place of a reply.
    faulthandler.enable(WORKER_SOCKET, all_threads=False)
    path = Path(sys.argv.pop())
    if path.suffix == ".py":
        witness.note(file=str(path), python=sys.executable)
    if error := load(path):
        return int(harness.kvgate_serve(None, error.encode(errors="replace")))
    status = serve(harness, path)
    if guard.installed():
        # The harness's memory is gone, and PyTorch's tensors with it.
        sys.stderr.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
