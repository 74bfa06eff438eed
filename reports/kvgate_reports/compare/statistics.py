"""Whether one build is slower than another, from the times of independent workers."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import stdtrit

Speed = Literal["slower", "inconclusive", "faster", "same"]

# Timers tick, so a few workers can agree exactly by chance. No spread counts as less than this.
LEAST_SPREAD = 0.001
# One worker cannot show how workers differ. With these generous spreads, a gross change counts.
ASSUMED_SPREAD = {"cuda": 0.03, "cpu": 0.1}
_WIDEST = math.log(1e6)


@dataclass(frozen=True)
class Policy:
    false_alarms: float = 0.0025  # The chance of any false "slower" in a whole run.
    tolerance: float = 0.01  # A change must be shown to exceed this.
    resolution: float = 0.03  # "Same" must rule out a change of this size.


@dataclass(frozen=True)
class Estimate:
    """Changes are relative: 0.03 is 3% more time."""

    base_us: float
    new_us: float
    interval: tuple[float, float]
    replicated: bool  # If not, the interval rests on an assumed spread.

    @property
    def change(self) -> float:
        return self.new_us / self.base_us - 1

    def verdict(self, policy: Policy) -> Speed:
        low, high = self.interval
        if low > policy.tolerance:
            return "slower"
        if high < -policy.tolerance:
            return "faster"
        return "same" if -policy.resolution < low and high < policy.resolution else "inconclusive"

    def suspect(self, policy: Policy) -> bool:
        """Is a slowdown either claimed or not ruled out?"""
        return self.interval[0] > policy.tolerance or self.interval[1] >= policy.resolution


def worker_times(workers: Sequence[Sequence[float]]) -> list[float]:
    """A worker is one observation: its samples share addresses, clocks and compiled code."""
    return [median for median in map(statistics.median, workers) if median > 0]


def estimate(
    base: Sequence[float],
    new: Sequence[float],
    risk: float,
    drift: float = 0,
    assumed_spread: float = ASSUMED_SPREAD["cpu"],
) -> Estimate:
    """Welch's interval on log times; the truth is beyond either end with probability `risk`.

    `drift` is the log of how much slower the machine was for `new`. A kernel may follow it in
    full or not at all, so the interval covers both.
    """
    sides = [[math.log(time) for time in times] for times in (base, new)]
    means = [statistics.fmean(side) for side in sides]
    replicated = min(map(len, sides)) > 1
    if replicated:
        errors = [_variance(side) / len(side) for side in sides]
        freedom = sum(errors) ** 2 / sum(
            error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True)
        )
    else:
        errors, freedom = [assumed_spread**2 / len(side) for side in sides], math.inf
    half = min(-float(stdtrit(freedom, risk)) * math.sqrt(sum(errors)), _WIDEST)
    change = means[1] - means[0]
    low, high = change - half - max(drift, 0), change + half - min(drift, 0)
    interval = math.expm1(low), math.expm1(high)
    return Estimate(math.exp(means[0]), math.exp(means[1]), interval, replicated)


def _variance(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return max(sum((value - mean) ** 2 for value in values) / (len(values) - 1), LEAST_SPREAD**2)
