"""Whether one build is slower than another, from the times of independent workers."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import chdtri, ndtri, stdtrit

Speed = Literal["slower", "undecided", "inconclusive", "faster", "same"]

# Timers tick, so a few workers can agree exactly by chance. No spread counts as less than this.
LEAST_SPREAD = 0.001
# The most that workers are taken to differ by, until they show more. H100s give 0.1% to 0.8%.
ASSUMED_SPREAD = {"cuda": 0.01, "cpu": 0.1}
# A worker's median varies by about this share of the spread of its samples.
_SHARE_OF_SAMPLE_SPREAD = 0.4
# This share of the assumed spread is the same on all of a worker's cases.
_COMMON_SHARE = 0.2
# The chance of ruling out a slowdown that is there. Every case must rule it out for a run to
# pass, so this needs no correction for their number.
_MISS = 0.01
# A worker this many assumed spreads slower than the others, which agree, is left out.
_STRAY, _LEAST_AGREEING = 3.5, 4
_WIDEST = math.log(1e6)


@dataclass(frozen=True)
class Policy:
    false_alarms: float = 0.0025  # The chance of any false "slower" in a whole run.
    tolerance: float = 0.01  # A change must be shown to exceed this.
    resolution: float = 0.03  # "Same" must rule out a change of this size.
    must_see: float = 0.1  # A pass must rule out a slowdown of this size.


@dataclass(frozen=True)
class Evidence:
    """Logs of each worker's median: its samples share addresses, clocks and compiled code."""

    base: list[float]
    new: list[float]
    assumed_spread: float

    def __add__(self, more: "Evidence") -> "Evidence":
        spread = max(self.assumed_spread, more.assumed_spread)
        return Evidence(self.base + more.base, self.new + more.new, spread)


@dataclass(frozen=True)
class Drift:
    """The least and the most, as logs, that the machine may have added to the new times."""

    low: float = 0
    high: float = 0


@dataclass(frozen=True)
class Estimate:
    """Changes are relative: 0.03 is 3% more time."""

    base_us: float
    new_us: float
    interval: tuple[float, float]
    worst: float  # A greater slowdown is ruled out.
    replicated: bool  # If not, the interval rests on the assumed spread alone.

    @property
    def change(self) -> float:
        return self.new_us / self.base_us - 1

    def verdict(self, policy: Policy) -> Speed:
        low, high = self.interval
        if low > policy.tolerance:
            return "slower"
        if high < -policy.tolerance:
            return "faster"
        if -policy.resolution < low and high < policy.resolution:
            return "same"
        return "undecided" if self.worst >= policy.must_see else "inconclusive"

    def suspect(self, policy: Policy) -> bool:
        """Is a slowdown either claimed or not ruled out?"""
        return self.interval[0] > policy.tolerance or self.interval[1] >= policy.resolution


def evidence(base: Sequence[list[float]], new: Sequence[list[float]], device: str) -> Evidence:
    """From the samples of each worker, which are all above zero."""
    shown = _SHARE_OF_SAMPLE_SPREAD * max(_sample_spread(side[0]) for side in (base, new))
    return Evidence(
        [math.log(statistics.median(samples)) for samples in base],
        [math.log(statistics.median(samples)) for samples in new],
        max(ASSUMED_SPREAD.get(device, ASSUMED_SPREAD["cpu"]), shown),
    )


def together(cases: Sequence[Evidence]) -> Evidence:
    """Each worker's mean over the cases, so that what slows a whole worker counts once."""
    base, new = (
        [statistics.fmean(worker) for worker in zip(*side, strict=False)]
        for side in ([case.base for case in cases], [case.new for case in cases])
    )
    usual = math.sqrt(statistics.fmean(case.assumed_spread**2 for case in cases))
    return Evidence(base, new, usual * math.sqrt(_COMMON_SHARE**2 + 1 / len(cases)))


def estimate(times: Evidence, risk: float, drift: Drift) -> Estimate:
    """The truth is beyond either end of the interval with probability `risk`."""
    spread = times.assumed_spread
    times = Evidence(_less_stray(times.base, spread), _less_stray(times.new, spread), spread)
    base, new = statistics.fmean(times.base), statistics.fmean(times.new)
    half, margin = _half_width(times, risk), _half_width(times, max(_MISS, risk))
    least, most = new - base - drift.high, new - base - drift.low
    return Estimate(
        math.exp(base),
        math.exp(new),
        (math.expm1(least - half), math.expm1(most + half)),
        math.expm1(most + margin),
        min(len(times.base), len(times.new)) > 1,
    )


def _less_stray(values: list[float], spread: float) -> list[float]:
    """On some rows one worker in a hundred takes 6% longer, which would hide a real change."""
    *others, slowest = sorted(values)
    if len(others) < _LEAST_AGREEING or others[-1] - others[0] > _STRAY * spread:
        return values
    return others if slowest - statistics.median(others) > _STRAY * spread else values


def _half_width(times: Evidence, risk: float) -> float:
    """Welch's, or that of the assumed spread if it is less and the workers agree with it."""
    sides = times.base, times.new
    several = [side for side in sides if len(side) > 1]
    scale = math.sqrt(sum(1 / len(side) for side in sides))
    if not several:
        return -float(ndtri(risk)) * times.assumed_spread * scale
    freedom = sum(len(side) - 1 for side in several)
    pooled = sum(_variance(side) * (len(side) - 1) for side in several) / freedom
    widths = [_WIDEST]
    if len(several) == 2:
        errors = [_variance(side) / len(side) for side in sides]
        welch = sum(errors) ** 2 / sum(
            error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True)
        )
        widths.append(-float(stdtrit(welch, risk)) * math.sqrt(sum(errors)))
    if pooled * freedom / times.assumed_spread**2 < chdtri(freedom, 0.01):
        widths.append(-float(ndtri(risk)) * max(times.assumed_spread, math.sqrt(pooled)) * scale)
    elif len(several) == 1:
        widths.append(-float(stdtrit(freedom, risk)) * math.sqrt(pooled) * scale)
    return min(widths)


def _variance(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return max(sum((value - mean) ** 2 for value in values) / (len(values) - 1), LEAST_SPREAD**2)


def _sample_spread(samples: Sequence[float]) -> float:
    """From the quartiles: a busy machine shows here."""
    if len(samples) < 2:
        return 0
    low, _, high = statistics.quantiles(map(math.log, samples), method="inclusive")
    return (high - low) / 1.349
