"""Triton kernels on the processor, in Triton's own interpreter."""

import os
import re
import sys
import traceback
from dataclasses import replace

from kvgate.definition import definitions

_NEEDS_GPU = re.compile(
    r"NVIDIA driver|not compiled with CUDA|active driver|libcuda|driver version is insufficient"
    r"|not supported in interpreter",
    re.I,
)


def is_asked_for() -> bool:
    return os.environ.get("KVGATE_INTERPRET") == "1"


def offer_on_cpu() -> None:
    """After the kernel's file is imported. It does nothing if that has no Triton kernel."""
    if "triton.runtime.interpreter" not in sys.modules:
        return
    from kvgate.interpreter import repairs, rounding

    rounding.install()
    repairs.install()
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
