"""Calls a user's function by the names of its parameters, and words what goes wrong in it."""

import difflib
import inspect
import re
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from kvgate import paths

Function = Callable[..., Any]

_SIGNATURE_ERROR = re.compile(
    r"unexpected keyword|required (positional|keyword)|positional arguments? but|multiple values"
    r"|incompatible function arguments|specified but unrecognised"
)

_EAGER = ("Tensor", "Parameter", "ndarray", "memmap")


class Misuse(Exception):
    """The kernel does not fit the interface. The message says how to mend it."""


def require_plain_array(name: str, array: object, kind: type) -> None:
    """An array of a subclass could put its work off until it is read, and so go untimed."""
    library = kind.__module__
    if not isinstance(array, kind):
        raise Misuse(f"it returned a {type(array).__name__} as {name}, not a {library} array")
    if type(array).__module__.partition(".")[0] != library or type(array).__name__ not in _EAGER:
        raise Misuse(
            f"an output may be lazy: it returned {name} as a {type(array).__name__}, "
            f"which is a subclass of {library}.{kind.__name__}"
        )


def describe_error(error: BaseException) -> str:
    """The traceback, without its leading frames, which are kvgate's and the import system's."""
    frames = error.__traceback__
    while frames is not None:
        file = frames.tb_frame.f_code.co_filename
        if not file.startswith("<frozen") and not Path(file).is_relative_to(Path(__file__).parent):
            break
        frames = frames.tb_next
    # The harness takes the last line for the cause, so a message of many lines is summed up.
    lines = str(error).strip().splitlines()
    # Triton's compiler gives a place, then the source, and only then the reason.
    if len(lines) > 1 and lines[0].endswith(":"):
        lines[0] += " " + lines[-1].strip(" ^")
    summary = f"{type(error).__name__}: {lines[0]}\n" if len(lines) > 1 else ""
    return "".join(traceback.format_exception(type(error), error, frames)) + summary


@cache
def _parameters(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def pick(function: Function, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the offered values that the function has parameters for."""
    picked: dict[str, Any] = {}
    for parameter in _parameters(function):
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD:
            picked.update(offered)
        elif name in offered:
            picked[name] = offered[name]
        elif parameter.default is parameter.empty:
            close = difflib.get_close_matches(name, offered, 1)
            advice = (
                f"Did you mean {close[0]}?" if close else "If it is optional, give it a default."
            )
            raise Misuse(
                f"{function.__name__}() has the parameter {name}, and there is no such value "
                f"to pass, only: {', '.join(offered) or 'nothing'}. {advice}"
            )
    return picked


def is_version_mismatch(error: BaseException) -> bool:
    """Whether one of kvgate's adapters met a library whose interface is not the one it knows."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    in_adapter = [paths.is_adapter(file) for file in files]
    if isinstance(error, AttributeError | ImportError):
        return in_adapter[-1]
    # The library's decorators may lie between the adapter and the function that it calls.
    is_signature = isinstance(error, TypeError | KeyError) and _SIGNATURE_ERROR.search(str(error))
    return any(in_adapter) and bool(is_signature)
