"""The gate's verdict on pairs of kernels."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from kvgate_reports.compare import coverage
from kvgate_reports.compare.coverage import Change
from kvgate_reports.compare.pairs import Key, Pair
from kvgate_reports.compare.statistics import (
    ASSUMED_SPREAD,
    Estimate,
    Policy,
    Speed,
    estimate,
    worker_times,
)
from kvgate_reports.results import Record
from kvgate_reports.status import Status
from kvgate_reports.text import percent

# Times these cases of a pair again, in fresh workers.
Remeasure = Callable[[Pair, list[str]], Pair]
# A noisy case gets more rounds of workers. Each look at it spends its share of the risk.
ROUNDS = 3


@dataclass(frozen=True)
class Timed:
    record: Record
    estimate: Estimate
    verdict: Speed
    remeasured: bool = False


@dataclass
class Comparison:
    pair: Pair
    changes: list[Change]
    timed: dict[Key, Timed] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    comparisons: list[Comparison]
    policy: Policy
    strict: bool  # Whether an inconclusive case fails the gate.

    @property
    def status(self) -> Status:
        levels = {change.level for each in self.comparisons for change in each.changes}
        speeds = {row.verdict for each in self.comparisons for row in each.timed.values()}
        if "fail" in levels or "slower" in speeds:
            return Status.FINDING
        if "error" in levels or (self.strict and "inconclusive" in speeds):
            return Status.COULD_NOT_RUN
        return Status.PASSED


def judge(
    pairs: Sequence[Pair], policy: Policy, strict: bool = False, again: Remeasure | None = None
) -> Outcome:
    comparisons = [Comparison(pair, list(coverage.changes(pair))) for pair in pairs]
    cases = sum(len(list(_timed_on_both(pair))) for pair in pairs)
    for each in comparisons:
        each.changes += _timer_changes(each.pair)
        drift = _drift(each.pair)
        if abs(drift) > policy.tolerance:
            moved = f"its time changed by {percent(math.expm1(drift))}; intervals allow for that"
            each.changes.append(Change("warning", "the floor kernel moved", moved))
        for key, record, found in _estimates(each.pair, policy.false_alarms / max(cases, 1), drift):
            each.timed[key] = Timed(record, found, found.verdict(policy))
    if again:
        _remeasure(comparisons, policy, again)
    return Outcome(comparisons, policy, strict)


def _remeasure(comparisons: list[Comparison], policy: Policy, again: Remeasure) -> None:
    """Suspects are judged on fresh data alone, so they share the whole risk among themselves."""
    suspects = [
        [key for key, row in each.timed.items() if row.estimate.suspect(policy)]
        for each in comparisons
    ]
    risk = policy.false_alarms / max(sum(map(len, suspects)) * ROUNDS, 1)
    for each, keys in zip(comparisons, suspects, strict=True):
        open_cases: dict[Key, tuple[list[float], list[float]]] = {key: ([], []) for key in keys}
        for _ in range(ROUNDS):
            if not open_cases:
                break
            fresh = again(each.pair, [case for case, _ in open_cases])
            timed = {key: (old, new) for key, old, new in _timed_on_both(fresh)}
            for key, (base_times, new_times) in list(open_cases.items()):
                record = each.timed[key].record
                if key not in timed:
                    each.changes.append(_not_remeasured(record, fresh.new.records.get(key)))
                    del open_cases[key]
                    continue
                base_times += _times(timed[key][0])
                new_times += _times(timed[key][1])
                found = estimate(base_times, new_times, risk)
                each.timed[key] = Timed(record, found, found.verdict(policy), remeasured=True)
                if each.timed[key].verdict == "slower" or not found.suspect(policy):
                    del open_cases[key]


def _not_remeasured(first: Record, second: Record | None) -> Change:
    if second and second.verdict == "fail":
        return Change("fail", "new failure", second.why, second)
    return Change("error", "could not be measured again", second.why if second else "", first)


def _timed_on_both(pair: Pair) -> Iterator[tuple[Key, Record, Record]]:
    for key, new in pair.new.records.items():
        old = pair.base.records.get(key)
        if old and old.timed and new.timed and old.timed.timer == new.timed.timer:
            yield key, old, new


def _timer_changes(pair: Pair) -> Iterator[Change]:
    for key, new in pair.new.records.items():
        old = pair.base.records.get(key)
        if old and old.timed and new.timed and old.timed.timer != new.timed.timer:
            timers = f"{old.timed.timer}, then {new.timed.timer}"
            yield Change("error", "timed with different timers", timers, new)


def _drift(pair: Pair) -> float:
    """The log of how much slower the floor kernel, whose code is the same, ran the second time."""
    if pair.interleaved or pair.base.run.environment.model != pair.new.run.environment.model:
        return 0
    ratios = [
        math.log(new.timed.read_us / old.timed.read_us)
        for _, old, new in _timed_on_both(pair)
        if old.timed and new.timed and old.timed.read_us and new.timed.read_us
    ]
    return statistics.median(ratios) if ratios else 0


def _estimates(pair: Pair, risk: float, drift: float) -> Iterator[tuple[Key, Record, Estimate]]:
    for key, old, new in _timed_on_both(pair):
        usual = ASSUMED_SPREAD.get(new.device, ASSUMED_SPREAD["cpu"])
        spread = max(usual, _sample_spread(old), _sample_spread(new))
        yield key, new, estimate(_times(old), _times(new), risk, drift, spread)


def _sample_spread(record: Record) -> float:
    """Of the first worker's samples, from their quartiles: a busy machine shows here."""
    samples = [math.log(time) for worker in record.workers()[:1] for time in worker if time > 0]
    if len(samples) < 2:
        return 0
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / 1.349


def _times(record: Record) -> list[float]:
    assert record.timing
    return worker_times(record.workers()) or [record.timing.median_us]
