"""The gate's verdict on pairs of kernels."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from kvgate_reports import cases
from kvgate_reports.compare import coverage, drift
from kvgate_reports.compare.coverage import Change
from kvgate_reports.compare.pairs import Key, Pair
from kvgate_reports.compare.statistics import (
    Drift,
    Estimate,
    Evidence,
    Policy,
    Speed,
    estimate,
    evidence,
    together,
)
from kvgate_reports.results import Record
from kvgate_reports.status import Status
from kvgate_reports.text import percent

# Times these cases of a pair again, in fresh workers.
Remeasure = Callable[[Pair, list[str]], Pair]
# A noisy case gets more rounds of workers. Each look at it spends its share of the risk.
ROUNDS = 3
ALL_CASES = "all cases"
_LEAST_GROUP = 3
_GROUPS_SHARE = 0.25  # Of the chance of a false alarm.


@dataclass(frozen=True)
class Timed:
    record: Record
    estimate: Estimate
    verdict: Speed
    remeasured: bool = False


@dataclass(frozen=True)
class Group:
    """Cases judged by their geometric mean, which shows a change too small for any one."""

    keys: list[Key]
    estimate: Estimate
    verdict: Speed


@dataclass
class Comparison:
    pair: Pair
    changes: list[Change]
    timed: dict[Key, Timed] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)

    @property
    def slower_groups(self) -> dict[str, Group]:
        """The widest ones, less those whose slower cases already tell the story."""
        told = {key for key, row in self.timed.items() if row.verdict == "slower"}
        found = {}
        for name, group in sorted(self.groups.items(), key=lambda item: -len(item[1].keys)):
            others = [self.timed[key].estimate.change for key in group.keys if key not in told]
            if group.verdict == "slower" and (
                told.isdisjoint(group.keys)
                or (others and sum(others) / len(others) > group.estimate.change / 2)
            ):
                found[name] = group
                told.update(group.keys)
        return found


@dataclass(frozen=True)
class Outcome:
    comparisons: list[Comparison]
    policy: Policy
    strict: bool  # Whether an inconclusive case fails the gate.

    @property
    def status(self) -> Status:
        levels = {change.level for each in self.comparisons for change in each.changes}
        speeds = {row.verdict for each in self.comparisons for row in each.timed.values()}
        groups = any(each.slower_groups for each in self.comparisons)
        if "fail" in levels or "slower" in speeds or groups:
            return Status.FINDING
        if "error" in levels or "undecided" in speeds or (self.strict and "inconclusive" in speeds):
            return Status.COULD_NOT_RUN
        return Status.PASSED


def judge(
    pairs: Sequence[Pair], policy: Policy, strict: bool = False, again: Remeasure | None = None
) -> Outcome:
    comparisons = [Comparison(pair, list(coverage.changes(pair))) for pair in pairs]
    times = [_evidence(pair) for pair in pairs]
    groups = [_groups(list(found)) for found in times]
    for_groups = _GROUPS_SHARE * policy.false_alarms if any(groups) else 0
    for_cases = policy.false_alarms - for_groups
    group_risk = for_groups / max(sum(map(len, groups)), 1)
    case_risk = for_cases / max(sum(map(len, times)), 1)
    for each, found, members in zip(comparisons, times, groups, strict=True):
        each.changes += _moved_controls(each.pair, policy)
        machine = drift.of(each.pair)
        for key, one in found.items():
            change = estimate(one, case_risk, machine)
            each.timed[key] = Timed(each.pair.new.records[key], change, change.verdict(policy))
        for name, keys in members.items():
            change = estimate(together([found[key] for key in keys]), group_risk, machine)
            each.groups[name] = Group(keys, change, change.verdict(policy))
    if again:
        suspects = [_suspects(each, policy) for each in comparisons]
        # They are judged on fresh data alone, so they share the whole risk among themselves.
        risk = for_cases / max(sum(map(len, suspects)) * ROUNDS, 1)
        for each, keys in zip(comparisons, suspects, strict=True):
            fresh = _remeasure(each, keys, policy, risk, again)
            for name, group in each.groups.items():
                if all(key in fresh for key in group.keys):
                    whole = together([fresh[key] for key in group.keys])
                    change = estimate(whole, group_risk, Drift())
                    each.groups[name] = Group(group.keys, change, change.verdict(policy))
    return Outcome(comparisons, policy, strict)


def _evidence(pair: Pair) -> dict[Key, Evidence]:
    return {
        key: evidence(_samples(old), _samples(new), new.device) for key, old, new in pair.timed()
    }


def _samples(record: Record) -> list[list[float]]:
    assert record.timing
    workers = [[time for time in samples if time > 0] for samples in record.workers()]
    return [samples for samples in workers if samples] or [[record.timing.median_us]]


def _groups(keys: list[Key]) -> dict[str, list[Key]]:
    """All the cases, and those that share an operator or a value that their ids state."""
    by_name = defaultdict(list, {ALL_CASES: keys})
    for key in keys:
        for axis, value in cases.axes(key[0], {}).items():
            by_name[f"{axis}={value}"].append(key)
    distinct: dict[tuple[Key, ...], str] = {}
    for name, members in by_name.items():
        if len(members) >= _LEAST_GROUP:
            distinct.setdefault(tuple(members), name)
    return {name: list(members) for members, name in distinct.items()}


def _moved_controls(pair: Pair, policy: Policy) -> Iterator[Change]:
    for name, moved in drift.controls(pair).items():
        if abs(moved) > policy.tolerance:
            detail = f"{name} changed by {percent(math.expm1(moved))}; intervals allow for that"
            yield Change("warning", "the machine's speed moved", detail)


def _suspects(each: Comparison, policy: Policy) -> list[Key]:
    grouped = {key for g in each.groups.values() if g.verdict == "slower" for key in g.keys}
    return [
        key for key, row in each.timed.items() if key in grouped or row.estimate.suspect(policy)
    ]


def _remeasure(
    each: Comparison, keys: list[Key], policy: Policy, risk: float, again: Remeasure
) -> dict[Key, Evidence]:
    gathered: dict[Key, Evidence] = {}
    for _ in range(ROUNDS):
        if not keys:
            break
        fresh = again(each.pair, [case for case, _ in keys])
        times, still_open = _evidence(fresh), []
        for key in keys:
            record = each.timed[key].record
            if key not in times:
                each.changes.append(_not_remeasured(record, fresh.new.records.get(key)))
                continue
            gathered[key] = gathered[key] + times[key] if key in gathered else times[key]
            found = estimate(gathered[key], risk, Drift())
            each.timed[key] = Timed(record, found, found.verdict(policy), remeasured=True)
            if each.timed[key].verdict != "slower" and found.suspect(policy):
                still_open.append(key)
        keys = still_open
    return gathered


def _not_remeasured(first: Record, second: Record | None) -> Change:
    if second and second.verdict == "fail":
        return Change("fail", "new failure", second.why, second)
    return Change("error", "could not be measured again", second.why if second else "", first)
