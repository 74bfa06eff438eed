"""Case ids as axis values."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache

Defaults = Mapping[str, Mapping[str, str]]
UNSTATED = "default"


def axes(case: str, defaults: Defaults) -> dict[str, str]:
    operator, stated = _stated(case)
    return {"operator": operator, **defaults.get(operator, {}), **stated}


@cache
def _stated(case: str) -> tuple[str, dict[str, str]]:
    operator, _, rest = case.partition("/")
    return operator, dict(pair.partition("=")[::2] for pair in rest.split(",") if pair)


def shared_axes(cases: Iterable[str], among: Iterable[str], defaults: Defaults) -> dict[str, str]:
    """The fewest axis values that all of `cases` have and that set them apart from the rest."""
    chosen = set(cases)
    members = [axes(case, defaults) for case in sorted(chosen)]
    others = [axes(case, defaults) for case in among if case not in chosen]
    names = sorted(set().union(*members, *others), key=lambda name: (name != "operator", name))
    common = {
        name: members[0].get(name, UNSTATED)
        for name in names
        if len({values.get(name, UNSTATED) for values in members}) == 1
    }
    shared: dict[str, str] = {}
    while common and others:
        left = {
            name: [values for values in others if values.get(name, UNSTATED) == value]
            for name, value in common.items()
        }
        best = min(left, key=lambda name: len(left[name]))
        if len(left[best]) == len(others):
            break
        shared[best], others = common.pop(best), left[best]
    return shared


def matches(pattern: str, case: str, name: str = "") -> bool:
    return fnmatchcase(case, pattern) or fnmatchcase(name, pattern)
