"""The decorator that makes a function or a class a kernel, and what a kernel may raise."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from kvgate import abi

Target = TypeVar("Target", bound=Callable[..., Any])
Declaration = Mapping[str, str | int]


class Unsupported(Exception):
    """A valid call that this kernel does not implement."""


class Refusal(Exception):
    """An invalid argument. Nothing may have been launched."""

    def __init__(self, argument: str, why: str) -> None:
        super().__init__(f"{argument}: {why}")
        self.argument = argument


def check_choice(option: str, given: str, *choices: str) -> None:
    """Refuses an option that has none of these values."""
    if given not in choices:
        raise Refusal(option, f"expected {', '.join(choices[:-1])} or {choices[-1]}, got {given!r}")


def require(condition: object, reason: str) -> None:
    """Makes the case `unsupported`, for this reason, unless the condition holds."""
    if not condition:
        raise Unsupported(reason)


@dataclass(frozen=True)
class Needs:
    """What `query` may return."""

    workspace_bytes: int = 0
    declaration: Declaration = field(default_factory=dict)  # What differs for this call.


@dataclass(frozen=True)
class Definition:
    target: Callable[..., Any]
    query: Callable[..., Needs | None] | None
    name: str
    operator: str
    device: str
    arrays: str
    features: list[str]
    declaration: Declaration
    version: str

    @property
    def interpreted(self) -> bool:
        """Whether its Triton kernels run in the interpreter."""
        return "interpreted" in self.features


# Every kernel that this process has defined.
definitions: list[Definition] = []


def _words(given: str | Iterable[str]) -> list[str]:
    return given.replace(",", " ").split() if isinstance(given, str) else list(given)


def kernel(
    operator: str,
    *,
    device: str | Iterable[str] = "cuda",
    arrays: Literal["numpy", "torch"] | None = None,
    features: str | Iterable[str] = (),
    declaration: Declaration | None = None,
    compiles_on: str | Iterable[str] = (),
    query: Callable[..., Needs | None] | None = None,
    name: str | None = None,
    version: str = "",
) -> Callable[[Target], Target]:
    """Offers a function, or a class with `run`, to kvgate, and leaves it as it is.

    Each parameter receives the tensor or scalar of its name. Arrays are PyTorch's if `device` has
    "cuda", and NumPy's otherwise. A class may also have `setup`, `query` and `plan`.
    """
    if not isinstance(operator, str):
        raise TypeError('name the operator, as in @kvgate.kernel("paged_attention")')
    devices = _words(device)
    if not devices or not set(devices) <= set(abi.DEVICE_TYPES):
        raise ValueError(f'device must be "cpu", "cuda", "plugin" or several, not {device!r}')
    library = arrays or ("torch" if "cuda" in devices else "numpy")
    if library != "torch" and (library != "numpy" or "cuda" in devices):
        raise ValueError(f'arrays must be "torch", or "numpy" without "cuda", not {arrays!r}')
    declared = dict(declaration or {})
    if axes := _words(compiles_on):
        declared["compiles_on"] = "+".join(axes)
    listed = _words(features)

    def define(target: Target) -> Target:
        if isinstance(target, type) and not hasattr(target, "run"):
            raise TypeError(f"the kernel class {target.__name__} needs a run method")
        definitions.extend(
            Definition(
                target=target,
                query=query,
                name=name or target.__name__,
                operator=operator,
                device=one,
                arrays=library,
                # On cpu a Python kernel computes at once, which leaves no queued work to capture.
                features=[feature for feature in listed if (feature, one) != ("graph", "cpu")],
                declaration=declared,
                version=str(version),
            )
            for one in devices
        )
        return target

    return define


def installed_version(distribution: str) -> str:
    """For `version`: what pip knows of this package, or nothing if it was not installed by pip."""
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""
