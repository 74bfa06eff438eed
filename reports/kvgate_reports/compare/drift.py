"""How much of a change between two separate runs may be the machine's."""

import math
import statistics
from collections.abc import Callable

from kvgate_reports.compare.pairs import Pair
from kvgate_reports.compare.statistics import Drift
from kvgate_reports.environment import CARD_DIFFERENCE
from kvgate_reports.results import Record

# What is timed or read beside each case, whatever the kernel's code. Each grows with time taken.
_CONTROLS: dict[str, Callable[[Record], object]] = {
    "the floor kernel's time": lambda record: record.timing and record.timing.read_us,
    "the SM clock's period": lambda record: _period((record.facts or {}).get("sm_clock_mhz")),
}


def controls(pair: Pair) -> dict[str, float]:
    """The log of each control's change."""
    if pair.interleaved or pair.base.run.environment.model != pair.new.run.environment.model:
        return {}
    moved = {}
    for name, read in _CONTROLS.items():
        ratios = [
            math.log(after / before)
            for _, old, new in pair.timed()
            if isinstance(before := read(old), float)
            and isinstance(after := read(new), float)
            and min(before, after) > 0
        ]
        if ratios:
            moved[name] = statistics.median(ratios)
    return moved


def of(pair: Pair) -> Drift:
    """A kernel may follow a control in full or not at all."""
    base, new = pair.base.run.environment, pair.new.run.environment
    slack = CARD_DIFFERENCE if base.model == new.model and base.card != new.card else 0
    moved = list(controls(pair).values()) or [0.0]
    return Drift(min(0, moved[0] - slack, *moved), max(0, moved[0] + slack, *moved))


def _period(clock: object) -> float:
    return 1 / clock if isinstance(clock, int | float) and clock > 0 else 0.0
