"""python -m kvgate.worker FILE: serves that file's kernels to the kvgate that started it."""

import ctypes
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

from kvgate import abi, guard, native, paths
from kvgate.binding import Binding, describe_error
from kvgate.definition import definitions


def guard_torch() -> None:
    """kvgate asks for this in `check` on cuda. It comes first, since an import may start CUDA."""
    if os.environ.get("KVGATE_GUARD_TORCH") != "1" or importlib.util.find_spec("torch") is None:
        return
    try:
        # What is allocated before the first call lives outside the harness, so it must never fault.
        guard.install(canaries=True)
    except guard.Unavailable as reason:
        print(f"kvgate: PyTorch's own tensors are not guarded: {reason}", file=sys.stderr)


def import_file(path: Path) -> None:
    # An adapter may share its library's name, so only a user's file sees its neighbours.
    if not path.parent.samefile(paths.prefix() / "share" / "kvgate" / "adapters"):
        sys.path.insert(0, str(path.parent))
    name = "kvgate_kernel_file"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
    spec.has_location = True
    sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules[name])


def load(path: Path) -> str | None:
    """Says why the file offers no kernels, if it does not."""
    try:
        guard_torch()
        import_file(path)
    except ModuleNotFoundError as error:
        return (
            f"{sys.executable} has no module {error.name}. Install it, or name an interpreter that "
            "has it: --kernel FILE,python=PATH"
        )
    except BaseException as error:
        return f"importing it failed:\n{describe_error(error).rstrip()}"
    if not definitions:
        return 'it defines no kernel; put @kvgate.kernel("OPERATOR") on a function or a class'
    return None


def main() -> int:
    harness = native.harness()
    if len(sys.argv) != 2 or not harness.kvgate_is_worker():
        print("this is started by `kvgate check --kernel FILE.py`", file=sys.stderr)
        return 2
    # A kernel's prints must not be lost with the process when it crashes.
    sys.stdout = sys.stderr
    if error := load(Path(sys.argv.pop())):
        return int(harness.kvgate_serve(None, error.encode(errors="replace")))

    bindings = [Binding(definition) for definition in definitions]
    kernels = (ctypes.POINTER(abi.Kernel) * len(bindings))(
        *(ctypes.pointer(binding.native) for binding in bindings)
    )
    library = abi.Library(ctypes.sizeof(abi.Library), abi.INTERFACE_VERSION, kernels, len(kernels))
    status = int(harness.kvgate_serve(ctypes.byref(library), None))
    if guard.installed():
        # The harness's memory is gone, and PyTorch's tensors with it.
        sys.stderr.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
