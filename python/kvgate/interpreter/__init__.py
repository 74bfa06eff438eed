"""Triton kernels on the processor, in Triton's own interpreter."""

import os
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

from kvgate.definition import definitions

_NEEDS_GPU = re.compile(
    r"NVIDIA driver|not compiled with CUDA|active driver|libcuda|driver version is insufficient"
    r"|not supported in interpreter",
    re.I,
)


def is_asked_for() -> bool:
    return os.environ.get("KVGATE_INTERPRET") == "1"


def _follow_aliases() -> None:
    """The interpreter replaces tl.exp while it runs, which a module's `exp = tl.exp` would miss."""
    language = sys.modules["triton.language"]
    names = {id(value): name for name, value in vars(language).items() if _is_builtin(value)}

    def late(name: str) -> Callable[..., object]:
        return lambda *arguments, **named: getattr(language, name)(*arguments, **named)

    for package, module in list(sys.modules.items()):
        if package.partition(".")[0] != "triton" and isinstance(module, ModuleType):
            own = vars(module)
            own |= {key: late(names[id(value)]) for key, value in own.items() if id(value) in names}


def _is_builtin(value: object) -> bool:
    return bool(getattr(value, "__triton_builtin__", False))


def offer_on_cpu() -> None:
    """After the kernel's file is imported. It does nothing if that has no Triton kernel."""
    if "triton.runtime.interpreter" not in sys.modules:
        return
    from kvgate.interpreter import rounding

    rounding.install()
    _follow_aliases()
    on_cpu = {(one.name, one.operator): one for one in definitions if one.device == "cpu"}
    for one in [one for one in definitions if one.device == "cuda"]:
        if twin := on_cpu.get((one.name, one.operator)):
            definitions.remove(twin)
        definitions.append(
            replace(
                one,
                device="cpu",
                features=[*(name for name in one.features if name != "graph"), "interpreted"],
                version=f"{one.version} (interpreted)".strip(),
            )
        )


def needs_gpu(error: BaseException) -> bool:
    return bool(_NEEDS_GPU.search(str(error)))


def why_not_interpretable(error: BaseException) -> str | None:
    """None if the error is the kernel's, and would be one on a GPU too."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    interpreters_own = (
        error.__cause__ and frames and frames[-1].filename.endswith("runtime/interpreter.py")
    )
    if interpreters_own or needs_gpu(error):
        return f"it needs a GPU, and not only Triton's interpreter: {error}"
    return None
