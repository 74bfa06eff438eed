"""Operators of your own: a reference function, its tensors and their axes."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Target = TypeVar("Target", bound=Callable[..., Any])


class _Part:
    """An axis, a tensor or a feature, as docs/own-operators.md spells it in JSON."""

    def __init__(self, **fields: object) -> None:
        self.fields = {key: value for key, value in fields.items() if value is not None}


class Axis(_Part):
    """A default number, or a list of values whose first is the default."""

    def __init__(
        self,
        default: float | str | Sequence[int | str],
        *,
        least: int | None = None,
        most: int | None = None,
        multiple: int | None = None,
        help: str | None = None,
    ) -> None:
        listed = not isinstance(default, str | int | float)
        super().__init__(
            role=type(self).__name__.lower(),
            values=default if listed else None,
            default=None if listed else default,
            real=isinstance(default, float) or None,
            least=least,
            most=most,
            multiple=multiple,
            help=help,
        )


class Requests(Axis):
    """How many independent requests or rows a call has."""


class Length(Axis):
    """Each request's length. A `Lengths` tensor holds them."""


class Tokens(Axis):
    """New tokens of each request."""


class Heads(Axis):
    """Independent heads, which a placement may cut."""


class Size(Axis):
    """Any other size."""


class Tile(Axis):
    """A size at whose multiples a length may take another path."""


class Capacity(Axis):
    """The rows of a pool."""


class Format(Axis):
    """Types, which a tensor takes by naming this axis as its dtype."""


class Option(Axis):
    """A scalar of the formula."""


class Schedule(Axis):
    """A scalar that the kernel gets and the answer must not depend on, such as a split count."""


class Operand(_Part):
    def __init__(
        self,
        dtype: str,
        dims: str,
        *,
        normal: tuple[float, float] | None = None,
        uniform: tuple[float, float] | None = None,
    ) -> None:
        role = type(self).__name__.lower()
        super().__init__(role=role, dtype=dtype, dims=dims, normal=normal, uniform=uniform)


class Input(Operand):
    """Read by the kernel, at its declared alignment."""


class Parameter(Operand):
    """A small input, at its element's alignment and never strided."""


class State(Operand):
    """Updated in place."""


class Output(Operand):
    """Written by the kernel."""


class Lengths(Operand):
    """Each request's length."""

    def __init__(self, dims: str, dtype: str = "int32") -> None:
        _Part.__init__(self, role="metadata", dtype=dtype, dims=dims)


class Index(Operand):
    """Its entries name rows of the tensors `into`."""

    def __init__(
        self,
        dims: str,
        *,
        into: str,
        distinct: bool = True,
        padding: int | None = None,
        dtype: str = "int32",
    ) -> None:
        fields = {"into": into.split(), "distinct": distinct, "padding": padding}
        _Part.__init__(self, role="index", dtype=dtype, dims=dims, **fields)


class When(_Part):
    """A feature that is on where the axis has this value, or is above that one."""

    def __init__(
        self, axis: str, value: int | str | None = None, *, above: int | None = None
    ) -> None:
        super().__init__(axis=axis, above=above, **{"is": value})


@dataclass(frozen=True)
class Tolerance:
    """The bound of `allclose`."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Bounded:
    """What a reference returns for each output under `bound="stated"`."""

    value: Any
    bound: Any  # On each element's error before it is rounded to the output's type.


@dataclass(frozen=True)
class OperatorDefinition:
    description: dict[str, Any]
    steps: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    arrays: str = "numpy"

    def json(self) -> str:
        """With a version that changes with the source of any step."""
        sources = "".join(map(_source, self.steps.values()))
        version = hashlib.sha256(sources.encode()).hexdigest()[:16]
        return json.dumps({**self.description, "version": version}, default=_plain)


# Every operator that this process has defined.
definitions: list[OperatorDefinition] = []


def _source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", "")


def _plain(value: object) -> object:
    if isinstance(value, _Part):
        return value.fields
    if isinstance(value, Tolerance):
        return vars(value)
    raise TypeError(f"{value!r} cannot be part of an operator's description")


def _define(steps: Mapping[str, Callable[..., Any]], arrays: str, **description: object) -> None:
    if arrays not in ("numpy", "torch"):
        raise ValueError(f'arrays must be "numpy" or "torch", not {arrays!r}')
    given = {key: value for key, value in description.items() if value}
    definitions.append(OperatorDefinition(given, steps, arrays))
    definitions[-1].json()


def operator(
    name: str,
    *,
    axes: Mapping[str, Axis],
    tensors: Mapping[str, Operand],
    features: Mapping[str, When] | None = None,
    bound: Tolerance | Literal["exact", "stated"] | None = None,
    flops: str | None = None,
    arrays: Literal["numpy", "torch"] = "numpy",
) -> Callable[[Target], Target]:
    """Makes the function the reference of a new operator, and leaves it as it is.

    Each parameter receives the tensor or scalar of its name, with floats as float64. It returns the
    outputs and the new states: one array, a tuple in the order of `tensors`, or a dict.
    """

    def define(reference: Target) -> Target:
        parts = {"axes": axes, "tensors": tensors, "features": features}
        _define({"reference": reference}, arrays, name=name, bound=bound, flops=flops, **parts)
        return reference

    return define


def wrap(
    name: str,
    wraps: str,
    *,
    before: Callable[..., Any] | None = None,
    after: Callable[..., Any] | None = None,
    axes: Mapping[str, Axis] | None = None,
    tensors: Mapping[str, Operand] | None = None,
    features: Mapping[str, When] | None = None,
    arrays: Literal["numpy", "torch"] = "numpy",
) -> None:
    """Defines an attention operator whose `q` goes through `before`, and `out` through `after`."""
    steps = {step: f for step, f in {"before": before, "after": after}.items() if f is not None}
    changes = {"before": before and ["q"], "after": after and ["out"]}
    parts = {"axes": axes, "tensors": tensors, "features": features}
    _define(steps, arrays, name=name, wraps=wraps, **changes, **parts)
