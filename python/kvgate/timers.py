"""Finds a kernel that has replaced Python's or PyTorch's timers, which kvgate itself never uses."""

import sys
import types
from pathlib import PurePath

from kvgate.callbacks import Misuse

_CLOCKS = "time perf_counter monotonic process_time"
WATCHED = {
    "time": [name + unit for name in _CLOCKS.split() for unit in ("", "_ns")],
    "torch.cuda": ["synchronize", "Event.record", "Event.synchronize", "Event.elapsed_time"],
    "triton.testing": ["do_bench", "do_bench_cudagraph"],
}


def _is_own(module: types.ModuleType, name: str) -> bool:
    """By where its code lies, since a wrapper can take any name."""
    function: object = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if isinstance(function, types.FunctionType):
        home = getattr(module, "__file__", None)
        return home is not None and function.__code__.co_filename.startswith(
            str(PurePath(home).parent)
        )
    if isinstance(function, types.BuiltinFunctionType | types.MethodDescriptorType):
        return function.__name__ == name.rpartition(".")[2]
    return function is None


def require_unpatched() -> None:
    for module, names in WATCHED.items():
        for name in names if module in sys.modules else ():
            if not _is_own(sys.modules[module], name):
                raise Misuse(f"a timer is patched: it has replaced {module}.{name}")
