"""What a kernel's file takes from kvgate. It goes before that file."""

import contextlib
import sys
import types
from typing import Any


class StandIn:
    """It takes the place of the test harness's package."""

    kernels: Any = []  # noqa: RUF012
    Call = Tensor = Any
    Needs = types.SimpleNamespace
    Refusal = Unsupported = ValueError
    compiling = contextlib.nullcontext
    installed_version = str

    @staticmethod
    def kernel(operator: str, **given: Any) -> Any:
        return lambda target: StandIn.kernels.append((operator, target, given)) or target

    @staticmethod
    def require(condition: object, reason: str) -> None:
        assert condition, reason


sys.modules["kvgate"] = StandIn  # type: ignore[assignment]
