"""Finds the cards that differ from others of their model, and says how."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from kvgate_reports.fleet.members import Fleet, Member
from kvgate_reports.text import count, percent

# The chance of any false outlier among a model's cards, if their spread is normal.
_FALSE_OVERALL, _FALSE_ON_ONE_MEASURE = 0.02, 0.005
LEAST_LIKE_CARDS = 3
_OVERALL = "overall"


@dataclass
class Group:
    """The cards of one model."""

    model: str
    members: list[Member]
    overall: list[float]  # Each timed card's time over the median card's, less 1.
    drivers: Counter[str]


def examine(fleet: Fleet, tolerance: float) -> list[Group]:
    """Adds to the members' and the nodes' faults."""
    by_model = defaultdict(list)
    for member in fleet.members:
        if member.facts:
            by_model[member.model].append(member)
    groups = []
    for model, members in sorted(by_model.items()):
        _compare_digests(members)
        _compare_counts(members, fleet)
        overall = _compare_speeds(members, math.log1p(tolerance))
        drivers = Counter(str(member.facts.get("driver", "none")) for member in members)
        groups.append(Group(model, members, overall, drivers))
    return groups


def _compare_digests(members: list[Member]) -> None:
    by_version = defaultdict(list)
    for member in members:
        if member.digest:
            by_version[member.digest.partition("-")[0]].append(member)
    for like in by_version.values():
        votes = Counter(member.digest for member in like)
        for member in like:
            if 2 * votes[member.digest] <= len(like):
                others = len(like) - votes[member.digest]
                member.faults.append(f"its soak's digest differs from {count(others, 'like card')}")


def _compare_counts(members: list[Member], fleet: Fleet) -> None:
    cards = Counter(member.node for member in members if member.digest or member.faults)
    for usual, nodes in Counter(cards.values()).most_common(1):
        present = Counter(member.node for member in members)
        for node in cards:
            if present[node] < usual and 2 * nodes > len(cards):
                fault = f"it has {count(present[node], 'card')}, and most like nodes have {usual}"
                fleet.node_faults.setdefault(node, []).append(fault)


def _compare_speeds(members: list[Member], tolerance: float) -> list[float]:
    shared = Counter(key for member in members for key in member.costs)
    keys = [key for key, cards in shared.items() if cards >= LEAST_LIKE_CARDS]
    timed = [member for member in members if any(key in member.costs for key in keys)]
    if not timed:
        return []
    logs = np.log([[member.costs.get(key, np.nan) for key in keys] for member in timed])
    excess = logs - np.nanmedian(logs, axis=0)
    # The mean over all measures shows a card that is a little slow at everything.
    excess = np.column_stack([np.nanmean(excess, axis=1), excess])
    names = [_OVERALL, *(name for name, _ in keys)]
    risks = [_FALSE_OVERALL] + [_FALSE_ON_ONE_MEASURE / len(keys)] * len(keys)
    bars = np.array([-NormalDist().inv_cdf(risk / len(timed)) for risk in risks])
    slow = excess > np.maximum(tolerance, bars * _spreads(excess))
    for member, row, flags in zip(timed, excess, slow, strict=True):
        worst = sorted(np.flatnonzero(flags), key=lambda i: (names[i] != _OVERALL, -row[i]))[:4]
        if worst:
            where = ", ".join(f"{names[i]} {percent(math.expm1(row[i]))}" for i in worst)
            member.faults.append(
                f"takes longer than the median of {len(timed):,} like cards: {where}"
            )
    return [math.expm1(value) for value in excess[:, 0]]


def _spreads(excess: NDArray[np.float64]) -> NDArray[np.float64]:
    """Standard deviations from the median deviation, which the outliers do not inflate."""
    deviations = np.abs(excess - np.nanmedian(excess, axis=0))
    return np.asarray(1.4826 * np.nanmedian(deviations, axis=0))
