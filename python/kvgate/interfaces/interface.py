"""An interface: the arguments that a caller offers, under the names that they go by."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kvgate.call import Call

# The call's tensors and scalars by kvgate's names, and `call`.
Given = Mapping[str, Any]


@dataclass(frozen=True)
class Argument:
    names: str  # Any one of these.
    value: Callable[[Given], Any]
    gives: str = ""  # What of `Interface.needs` a function gets by it.
    features: str = ""  # Those that a function has if it takes this.
    declaration: Mapping[str, str] = field(default_factory=dict)
    # Whether it may be left to the function's default where the call does not use those features.
    optional: bool = False


@dataclass(frozen=True)
class Fit:
    arguments: dict[str, Argument]  # By the function's parameter.
    unknown: list[str]  # Its parameters that need a value, and have none here.
    untaken: list[str]  # What it cannot do without, and has no parameter for.
    defaulted: frozenset[str]  # Its parameters that have a default.

    @property
    def faults(self) -> int:
        return len(self.unknown) + len(self.untaken)


@dataclass(frozen=True)
class Interface:
    name: str
    operator: str
    arguments: tuple[Argument, ...]
    needs: str
    # Each output, as the function sees it, by kvgate's name.
    outputs: Mapping[str, Callable[[Any], Any]]
    features: str = ""
    declaration: Mapping[str, str] = field(default_factory=dict)
    # Declines, by `kvgate.require`, what the caller never sends.
    query: Callable[[Call, Fit], None] = lambda call, fit: None
    # The same by the lengths. It may give more values for the arguments to be made of.
    plan: Callable[[Call], Given | None] = lambda call: None
    # Whether it is proposed for classes alone, since a function with its names may mean another.
    for_classes: bool = False
    # What it declares for this call alone.
    declares: Callable[[Call], Mapping[str, int]] = lambda call: {}

    def fit(self, signature: inspect.Signature) -> Fit:
        by_name = {name: one for one in self.arguments for name in one.names.split()}
        named = [
            p
            for p in signature.parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        taken = {p.name: by_name[p.name] for p in named if p.name in by_name}
        given = {word for one in taken.values() for word in one.gives.split()}
        return Fit(
            taken,
            [p.name for p in named if p.name not in taken and p.default is p.empty],
            [word for word in self.needs.split() if word not in given],
            frozenset(p.name for p in named if p.default is not p.empty),
        )

    def fit_constructor(self, signature: inspect.Signature) -> Fit:
        """It may take sizes and options, and need not take anything."""
        plain = tuple(one for one in self.arguments if one.gives in ("", "scale"))
        return replace(self, arguments=plain, needs="").fit(signature)

    def differences(self, fit: Fit) -> str:
        names = [name for one in self.arguments for name in one.names.split()]
        parts = []
        for name in fit.unknown:
            close = difflib.get_close_matches(name, names, 1)
            parts.append(f"it passes no {name}" + (f" (but {close[0]})" if close else ""))
        for word in fit.untaken:
            usual = (one.names.split()[0] for one in self.arguments if word in one.gives.split())
            parts.append(f"the function takes no {' or '.join(usual)}")
        return "; ".join(parts)
